"""Tensors made from attributes and sizes."""

from collections.abc import Sequence

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT64, Array
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, one_number
from tensorkiln.frontends.onnx.containers import Item
from tensorkiln.frontends.onnx.reader import dtype_of
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.onnx.strings import table_of
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.creation import one_hot, range_of
from tensorkiln.frontends.shared.precision import demoted
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import LARGEST_SIZE, Condition

converts("Range")(range_of)
converts("OneHot", since=11)(one_hot)


@converts("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
    scope: Scope,
) -> Item:
    floats, ints = (value_float, value_floats), (value_int, value_ints)
    texts = (np.array(x, object) for x in (value_string, value_strings) if x is not None)
    given: list[Item] = [ops.constant(data, FLOAT32) for data in floats if data is not None]
    given += [ops.constant(data, INT64) for data in ints if data is not None]
    given += [table_of(data, scope) for data in (value, sparse_value, *texts) if data is not None]
    require(len(given) == 1, "it needs exactly one value")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None, scope: Scope) -> Value:
    fill = np.zeros((), FLOAT32) if value is None else value
    require(fill.size == 1 and fill.dtype != object, "its value must be one number")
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
