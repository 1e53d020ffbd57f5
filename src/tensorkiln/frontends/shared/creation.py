"""Tensors made from a few numbers."""

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64, INT64, is_float
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import one_number, with_length, wrap_axis
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, Dim, ceil_div, maximum


def range_of(
    start: Value, limit: Value, delta: Value, *, stash_type: int = 1, scope: Scope
) -> Value:
    """`stash_type` concerns 16-bit floats only."""
    given = zip((start, limit, delta), ("the start", "the limit", "the step"))
    start, limit, delta = scope.settle(*(one_number(*each) for each in given))
    shape = (_range_length(start, limit, delta, scope),)
    first, step = (ops.broadcast(x, shape) for x in (start, delta))
    return compute("add", compute("mul", ops.cast(ops.iota(shape), start.dtype), step), first)


def _range_length(start: Value, limit: Value, delta: Value, scope: Scope) -> Dim:
    first, end, step = map(_whole_number, (start, limit, delta))
    require(step != 0, "its step is zero")
    if first is not None and end is not None and isinstance(step, int):
        return maximum(ceil_div(end - first if step > 0 else first - end, abs(step)), 0)
    distance = ops.cast(compute("sub", limit, start), FLOAT64)
    quotient = compute("div", distance, ops.cast(delta, FLOAT64))
    # In float32, 1 / 0.02 is 50. The exact quotient of the two is a little more.
    steps = compute("ceil", ops.cast(quotient, FLOAT32) if start.dtype == FLOAT32 else quotient)
    return scope.sizes(ops.cast(compute("max", steps, 0), INT64), "the length")[0]


def _whole_number(value: Value) -> Dim | None:
    """Sees through the cast of a size to a float."""
    if isinstance(value.op, ops.Cast) and is_float(value.dtype):
        value = value.operands[0] if isinstance(value.operands[0].op, ops.Dims) else value
    number = ops.contents(value).item() if ops.is_known(value) else None
    if isinstance(number, float):
        return int(number) if number.is_integer() else None
    return number


def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1, scope: Scope) -> Value:
    """An index that is out of range gives no hot element."""
    depth, values = one_number(depth, "the depth"), with_length(values, 2, "the values")
    axis = wrap_axis(axis, indices.rank + 1)
    (count,) = scope.sizes(ops.cast(depth, INT64), "the depth")
    before, after = indices.shape[:axis], indices.shape[axis:]
    given = ops.reshape(ops.cast(indices, INT64), (*before, 1, *after))
    given = ops.assume(given, Condition.at_most(0, count), "the depth is negative")
    wrapped = compute("select", compute("less", given, 0), compute("add", given, count), given)
    positions = ops.iota((*before, count, *after), axis)
    off, on = (ops.slice_axis(values, 0, at, 1) for at in (0, 1))
    hot = compute("equal", positions, ops.broadcast(wrapped, positions.shape))
    return compute("select", hot, ops.broadcast(on, hot.shape), ops.broadcast(off, hot.shape))
