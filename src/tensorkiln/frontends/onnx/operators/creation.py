"""Tensors made from attributes and sizes."""

import math
from collections.abc import Sequence

import numpy as np

from tensorkiln import ops
from tensorkiln.dtypes import FLOAT32, INT64, Array, is_float
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, known_number, known_sizes
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.graph import TensorType, Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, Dim, ceil_div, maximum


@converts("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    floats, ints = (value_float, value_floats), (value_int, value_ints)
    given = [ops.constant(data, FLOAT32) for data in floats if data is not None]
    given += [ops.constant(data, INT64) for data in ints if data is not None]
    given += [] if value is None else [ops.constant(value)]
    require(len(given) == 1, "it needs exactly one value")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = np.zeros((), FLOAT32) if value is None else value
    require(fill.size == 1, "its value must be one number")
    result, sizes = ops.constant(fill.reshape(())), known_sizes(shape, "the shape")
    for size in sizes:
        result = ops.assume(result, Condition.at_most(0, size), f"shape {sizes} is negative")
    return ops.broadcast(result, sizes)


@converts("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ops.dims(x.shape[start:end])


@converts("Size")
def size_of(x: Value) -> Value:
    return ops.dims([x.type.size], TensorType(INT64, ()))


@converts("Range")
def range_of(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """`stash_type` concerns 16-bit floats only."""
    require(start.type.size == limit.type.size == 1, "its start and limit must be single numbers")
    shape = (_range_length(start, limit, known_number(delta, "the step")),)
    first, step = (broadcast_to(ops.reshape(x, ()), shape) for x in (start, delta))
    return compute("add", compute("mul", ops.cast(ops.iota(shape), start.dtype), step), first)


def _range_length(start: Value, limit: Value, step: float) -> Dim:
    require(step != 0, "its step is zero")
    if is_float(start.dtype):
        steps = (known_number(limit, "the limit") - known_number(start, "the start")) / step
        require(math.isfinite(steps), "it has no end")
        return max(math.ceil(steps), 0)
    (first,), (end,) = known_sizes(start, "the start"), known_sizes(limit, "the limit")
    return maximum(ceil_div(end - first if step > 0 else first - end, int(abs(step))), 0)


@converts("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    require(x.rank >= 2, "it needs a matrix")
    plane = x.shape[-2:]
    diagonal = compute("sub", ops.iota(plane, 1), ops.iota(plane, 0))
    edge = 0 if k is None else broadcast_to(ops.reshape(k, ()), plane)
    kept = compute("less_equal", edge, diagonal) if upper else compute("less_equal", diagonal, edge)
    return compute("select", ops.broadcast(kept, x.shape), x, 0)
