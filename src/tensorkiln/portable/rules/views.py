"""Identities of reshapes, transposes, slices, broadcasts and concatenations."""

from dataclasses import replace

from tensorkiln import ops
from tensorkiln.graph import Value, apply, rule
from tensorkiln.ops import Broadcast, Cast, Concat, Gather, Map, Reshape, Slice, Transpose
from tensorkiln.symbolic import provably_le


@rule(Reshape, Broadcast, Cast, Slice)
def drop_unchanged(value: Value) -> Value | None:
    (x,) = value.operands
    reverses = isinstance(value.op, Slice) and value.op.step != 1
    return x if x.type == value.type and not reverses else None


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
                start = position + size if position < 0 else position
                return ops.reshape(ops.slice_axis(x, axis, start, 1), value.shape)
    return None


@rule(Gather)
def gather_before_widening(value: Value) -> Value | None:
    match value:
        case Value(op, [Value(Cast(to), [x]), *indices]) if x.dtype.itemsize < to.itemsize:
            return ops.cast(apply(op, x, *indices), to)
    return None


@rule(Slice)
def merge_slices(value: Value) -> Value | None:
    match value:
        case Value(Slice(axis, start, count, step), [Value(Slice() as inner, [x])]):
            if inner.axis == axis:
                first = inner.start + start * inner.step
                return ops.slice_axis(x, axis, first, count, step * inner.step)
    return None


@rule(Concat)
def join_adjacent_slices(value: Value) -> Value | None:
    assert isinstance(value.op, Concat)
    parts = [value.operands[0]]
    for part in value.operands[1:]:
        match parts[-1], part:
            case Value(Slice(axis, start, count, 1) as first, [x]), Value(
                Slice(step=1) as then, [y]
            ):
                if x is y and axis == then.axis == value.op.axis and start + count == then.start:
                    parts[-1] = apply(replace(first, count=count + then.count), x)
                    continue
        parts.append(part)
    return ops.concat(parts, value.op.axis) if len(parts) < len(value.operands) else None


RULES = (
    drop_unchanged,
    merge_reshapes,
    merge_transposes,
    merge_broadcasts,
    merge_slices,
    transpose_of_unit_axes_is_reshape,
    broadcast_without_repeats_is_reshape,
    view_of_one_repeated_element,
    compute_before_broadcasting,
    slice_within_one_part,
    drop_empty_parts,
    join_adjacent_slices,
    gather_of_one_known_index_is_slice,
    gather_before_widening,
)
