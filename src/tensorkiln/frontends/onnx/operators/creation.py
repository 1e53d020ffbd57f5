"""Tensors made from attributes and sizes."""

from collections.abc import Sequence

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64, INT64, Array, is_float
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, one_number, with_length, wrap_axis
from tensorkiln.frontends.onnx.precision import demoted
from tensorkiln.frontends.onnx.reader import dtype_of
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import LARGEST_SIZE, Condition, Dim, ceil_div, maximum


@converts("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    floats, ints = (value_float, value_floats), (value_int, value_ints)
    given = [ops.constant(data, FLOAT32) for data in floats if data is not None]
    given += [ops.constant(data, INT64) for data in ints if data is not None]
    given += [ops.constant(data) for data in (value, sparse_value) if data is not None]
    require(len(given) == 1, "it needs exactly one value")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None, scope: Scope) -> Value:
    fill = np.zeros((), FLOAT32) if value is None else value
    require(fill.size == 1, "its value must be one number")
    result, sizes = ops.constant(fill.reshape(())), scope.sizes(shape, "the shape")
    problem = f"shape {sizes} is negative"
    for size in sizes:
        result = ops.assume(result, Condition.at_most(0, size), problem)
    return ops.broadcast(result, sizes)


@converts("Shape", sees="narrow")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ops.dims(x.shape[start:end])


@converts("Size", sees="narrow")
def size_of(x: Value) -> Value:
    return ops.size(x.type.size)


@converts("Range")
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


@converts("OneHot", since=11)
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


@converts("OneHot")
def one_hot_without_wrapping(
    indices: Value, depth: Value, values: Value, *, axis: int = -1, scope: Scope
) -> Value:
    given = ops.cast(indices, INT64)
    inside = compute("select", compute("less", given, 0), LARGEST_SIZE, given)
    return one_hot(inside, depth, values, axis=axis, scope=scope)


@converts("EyeLike", sees="narrow")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    require(x.rank == 2, f"it needs a matrix, not {x.type}")
    is_on = compute("equal", compute("sub", ops.iota(x.shape, 1), ops.iota(x.shape, 0)), k)
    return demoted(is_on, dtype_of(dtype) if dtype else x.dtype)


@converts("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    require(x.rank >= 2, "it needs a matrix")
    plane = x.shape[-2:]
    diagonal = compute("sub", ops.iota(plane, 1), ops.iota(plane, 0))
    edge = 0 if k is None else broadcast_to(one_number(k, "k"), plane)
    kept = compute("less_equal", edge, diagonal) if upper else compute("less_equal", diagonal, edge)
    return compute("select", ops.broadcast(kept, x.shape), x, 0)
