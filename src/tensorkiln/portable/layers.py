"""Finds softmax, norms and attention in their primitives, whether we or an exporter spelt them."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import is_float
from tensorkiln.graph import Graph, Node, Plan, Renaming, Value, apply, with_replacements


def with_layers(graph: Graph, is_wanted: Callable[[Node], bool]) -> Graph:
    """A layer that is not wanted stays as it is."""

    def plan(region: Graph) -> Plan:
        values = (node.results[0] for node in region.nodes if is_float(node.results[0].dtype))
        found = {x: _attention(x) or softmax_in(x) or _norm(x) for x in values}
        return {x: partial(_over, new) for x, new in found.items() if new and is_wanted(new.node)}

    return with_replacements(graph, plan)


def _over(layer: Value, new: Renaming) -> Value:
    return apply(layer.op, *(new[x] for x in layer.operands))


def _attention(value: Value) -> Value | None:
    if not isinstance(value.op, ops.BatchMatmul):
        return None
    weights, values = softmax_in(value.operands[0]), value.operands[1]
    if not (weights and isinstance(op := weights.op, ops.Softmax) and op.axis == value.rank - 1):
        return None
    for scaled, *mask in (weights.operands, *either_way(weights.operands[0], "add")):
        scores, scale = unscaled(scaled)
        if isinstance(scores.op, ops.BatchMatmul):
            return apply(ops.Attention(scale, op.is_guarded), *scores.operands, values, *mask)
    return None


def softmax_in(value: Value) -> Value | None:
    guarded = _divided_unless_by_zero(value)
    match guarded or _divided(value):
        case Value(ops.Map("exp"), [shifted]) as weights, Value(ops.Reduce("add", axis), [summed]):
            peak_of = partial(_finite_peak_of if guarded else _peak_of, axis=axis)
            if summed is weights and (x := _less(shifted, peak_of)):
                return apply(ops.Softmax(axis, bool(guarded)), x)
    return None


def is_below_peak(value: Value) -> bool:
    """Whether it is a tensor less its greatest elements along some axis, and so never positive."""
    finders = (partial(f, axis=x) for f in (_peak_of, _finite_peak_of) for x in range(value.rank))
    return any(_less(value, each) for each in finders)


def _norm(value: Value) -> Value | None:
    match _divided(value):
        case x, Value(ops.Map("sqrt"), [padded]):
            for square, epsilon in either_way(padded, "add"):
                number, mean = ops.literal(epsilon), _mean(square)
                if number is not None and mean and _is_square(mean[0], x):
                    whole = _less(x, partial(_mean_of, axis=mean[1]))
                    return apply(ops.Norm(mean[1], number, whole is not None), whole or x)
    return None


def _divided(value: Value) -> tuple[Value, Value] | None:
    """A tensor, and the smaller one by which it is divided."""
    match value:
        case Value(ops.Map("div"), [x, Value(ops.Broadcast(), [divisor])]):
            return x, divisor
    found = ((x, by) for x, factor in _factors(value) if (by := _inverted(factor)))
    return next(found, None)


def _divided_unless_by_zero(value: Value) -> tuple[Value, Value] | None:
    for x, factor in _factors(value):
        match factor:
            case Value(ops.Map("select"), [Value(ops.Map("equal"), [divisor, a]), b, inverse]):
                if ops.literal(a) == ops.literal(b) == 0 and _inverted(inverse) is divisor:
                    return x, divisor
    return None


def _factors(value: Value) -> Iterator[tuple[Value, Value]]:
    """A tensor, and the smaller one by which it is multiplied."""
    pairs = either_way(value, "mul")
    return ((x, factor.operands[0]) for x, factor in pairs if isinstance(factor.op, ops.Broadcast))


def _inverted(value: Value) -> Value | None:
    is_inverse = value.op == ops.Map("div") and ops.literal(value.operands[0]) == 1
    return value.operands[1] if is_inverse else None


def _less(value: Value, source_of: Callable[[Value], Value | None]) -> Value | None:
    """The tensor from which a statistic of its own was taken away."""
    match value:
        case Value(ops.Map("sub"), [x, Value(ops.Broadcast(), [part])]) if source_of(part) is x:
            return x
    return None


def _peak_of(value: Value, axis: int) -> Value | None:
    is_peak = value.op in (ops.Reduce("max", axis), ops.Reduce("greater_of", axis))
    return value.operands[0] if is_peak else None


def _finite_peak_of(value: Value, axis: int) -> Value | None:
    for peak, floor in either_way(value, "max"):
        if ops.literal(floor) == np.finfo(value.dtype).min:
            return _peak_of(peak, axis)
    return None


def _mean_of(value: Value, axis: int) -> Value | None:
    found = _mean(value)
    return found[0] if found and found[1] == axis else None


def _mean(value: Value) -> tuple[Value, int] | None:
    """What it is the mean of, and along which axis."""
    match unscaled(value):
        case Value(ops.Reduce("add", axis), [x]), scale:
            if isinstance(size := x.shape[axis], int) and size and scale == 1 / size:
                return x, axis
    return None


def _is_square(value: Value, of: Value) -> bool:
    return value.op == ops.Map("mul") and all(x is of for x in value.operands)


def unscaled(value: Value) -> tuple[Value, float]:
    if value.op == ops.Map("div") and (number := ops.literal(value.operands[1])):
        return value.operands[0], 1 / number
    for x, factor in either_way(value, "mul"):
        if (number := ops.literal(factor)) is not None:
            return x, number
    return value, 1.0


def either_way(value: Value, function: str) -> Iterator[tuple[Value, Value]]:
    if value.op == ops.Map(function):
        a, b = value.operands
        yield from ((a, b), (b, a))
