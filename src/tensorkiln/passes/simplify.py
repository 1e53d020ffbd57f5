"""Local identities. They run after constant folding, which exposes their operands."""

import math

from tensorkiln import ops
from tensorkiln.dtypes import is_float
from tensorkiln.graph import Graph, Value, apply, rewrite, rule
from tensorkiln.ops import Broadcast, Cast, Concat, Gather, Map, Reshape, Slice, Transpose
from tensorkiln.passes.fold_constants import fold_constant
from tensorkiln.symbolic import provably_le


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, RULES)


@rule(Reshape, Broadcast, Cast, Slice)
def drop_unchanged(value: Value) -> Value | None:
    (x,) = value.operands
    reverses = isinstance(value.op, Slice) and value.op.step != 1
    return x if x.type == value.type and not reverses else None


@rule(ops.Pad)
def pad_that_only_cuts_is_slice(value: Value) -> Value | None:
    match value:
        case Value(ops.Pad(axis, before, size), [x, _]):
            if provably_le(before, 0) and provably_le(size - before, x.shape[axis]):
                return ops.slice_axis(x, axis, -before, size)
    return None


@rule(ops.Window)
def window_of_single_steps_is_reshape(value: Value) -> Value | None:
    match value:
        case Value(ops.Window(_, _, 1, 1), [x]):
            return ops.reshape(x, value.shape)
    return None


@rule(Reshape)
def merge_reshapes(value: Value) -> Value | None:
    match value:
        case Value(_, [Value(Reshape(), [x])]):
            return ops.reshape(x, value.shape)
    return None


@rule(Transpose)
def merge_transposes(value: Value) -> Value | None:
    match value:
        case Value(Transpose(outer), [Value(Transpose(inner), [x])]):
            return ops.transpose(x, [inner[axis] for axis in outer])
    return None


@rule(Broadcast)
def merge_broadcasts(value: Value) -> Value | None:
    match value:
        case Value(_, [Value(Broadcast(), [x])]):
            return ops.broadcast(x, value.shape)
    return None


@rule(Transpose)
def transpose_of_unit_axes_is_reshape(value: Value) -> Value | None:
    match value:
        case Value(Transpose(order), [x]):
            moved = [axis for axis in order if x.shape[axis] != 1]
            return ops.reshape(x, value.shape) if moved == sorted(moved) else None
    return None


@rule(Broadcast)
def broadcast_without_repeats_is_reshape(value: Value) -> Value | None:
    (x,) = value.operands
    padded = (1,) * (value.rank - x.rank) + x.shape
    return ops.reshape(x, value.shape) if padded == value.shape else None


@rule(Reshape, Transpose, Slice)
def view_of_one_repeated_element(value: Value) -> Value | None:
    match value:
        case Value(_, [Value(Broadcast(), [x])]) if x.type.size == 1:
            return ops.broadcast(ops.reshape(x, ()), value.shape)
    return None


@rule(Map, Cast)
def compute_before_broadcasting(value: Value) -> Value | None:
    """Where every operand is repeated along an axis, so is the result."""
    if not all(isinstance(operand.op, Broadcast) for operand in value.operands):
        return None
    sources = [operand.operands[0] for operand in value.operands]
    needed = tuple(
        size if any(x.rank >= -axis and x.shape[axis] != 1 for x in sources) else 1
        for axis, size in enumerate(value.shape, -value.rank)
    )
    if needed == value.shape:
        return None
    return ops.broadcast(apply(value.op, *(ops.broadcast(x, needed) for x in sources)), value.shape)


@rule(Slice)
def slice_within_one_part(value: Value) -> Value | None:
    match value:
        case Value(Slice(axis, start, count, 1), [Value(Concat(joined), parts)]) if joined == axis:
            for part in parts:
                if provably_le(0, start) and provably_le(start + count, part.shape[axis]):
                    return ops.slice_axis(part, axis, start, count)
                start -= part.shape[axis]
    return None


@rule(Concat)
def drop_empty_parts(value: Value) -> Value | None:
    match value:
        case Value(Concat(axis), parts):
            kept = [part for part in parts if part.shape[axis] != 0] or parts[:1]
            return ops.concat(kept, axis) if len(kept) < len(parts) else None
    return None


@rule(Gather)
def gather_of_one_known_index_is_slice(value: Value) -> Value | None:
    match value:
        case Value(Gather(axis), [x, index]) if index.type.size == 1:
            position, size = ops.literal(index), x.shape[axis]
            if isinstance(position, int) and provably_le(max(position + 1, -position), size):
                start = position + size * (position < 0)
                return ops.reshape(ops.slice_axis(x, axis, start, 1), value.shape)
    return None


_NEUTRAL = {"mul": 1, "and": True, "or": False}


@rule(Map)
def drop_neutral_operand(value: Value) -> Value | None:
    """Adding 0.0 stays, since it turns -0.0 into 0.0."""
    match value:
        case Value(Map(function), [a, b]) if function in _NEUTRAL:
            neutral = _NEUTRAL[function]
            return a if ops.literal(b) == neutral else b if ops.literal(a) == neutral else None
        case Value(Map("div" | "pow"), [a, b]) if ops.literal(b) == 1:
            return a
        case Value(Map("select"), [condition, a, b]) if ops.literal(condition) is not None:
            return a if ops.literal(condition) else b
    return None


@rule(Map)
def expand_small_power(value: Value) -> Value | None:
    """Rounds once for each multiplication, so the last bit of a cube may change."""
    match value:
        case Value(Map("pow"), [x, exponent]) if (power := ops.literal(exponent)) in (2, 3, 4):
            square = ops.compute("mul", x, x)
            return square if power == 2 else ops.compute("mul", square, x if power == 3 else square)
    return None


@rule(Map)
def multiply_by_exact_reciprocal(value: Value) -> Value | None:
    match value:
        case Value(Map("div"), [x, y]) if is_float(x.dtype) and (divisor := ops.literal(y)):
            fraction, exponent = math.frexp(divisor)
            if abs(fraction) == 0.5 and abs(exponent) < 100:
                return ops.compute("mul", x, 1 / divisor)
    return None


@rule(Map)
def multiply_before_saturating(value: Value) -> Value | None:
    """Changes the argument by one rounding, which is less than the function's own error."""
    match value:
        case Value(Map("erf" | "tanh" as function), [Value(Map("div"), [x, y])]):
            if (divisor := ops.literal(y)) and 1e-30 < abs(divisor) < 1e30:
                return ops.compute(function, ops.compute("mul", x, 1 / divisor))
    return None


RULES = (
    drop_unchanged,
    pad_that_only_cuts_is_slice,
    window_of_single_steps_is_reshape,
    merge_reshapes,
    merge_transposes,
    merge_broadcasts,
    transpose_of_unit_axes_is_reshape,
    broadcast_without_repeats_is_reshape,
    view_of_one_repeated_element,
    compute_before_broadcasting,
    slice_within_one_part,
    drop_empty_parts,
    gather_of_one_known_index_is_slice,
    drop_neutral_operand,
    expand_small_power,
    multiply_by_exact_reciprocal,
    multiply_before_saturating,
    fold_constant,
)
