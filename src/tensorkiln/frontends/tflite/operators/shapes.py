"""Operators that make, measure or rearrange tensors."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT32, INT64, UINT8, is_float
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import (
    broadcast_to,
    common_shape,
    conform,
    elementwise,
    known_ints,
    known_number,
    one_number,
    reversed_along,
    with_shape,
    wrap_axes,
    wrap_axis,
)
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared import creation
from tensorkiln.frontends.shared import shapes as shared
from tensorkiln.frontends.shared.indexing import split_by_attribute
from tensorkiln.frontends.tflite.quantisation import Format, Tensor, limited, rounded
from tensorkiln.frontends.tflite.registry import computes, converts, moves
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import (
    Condition,
    Dim,
    Shape,
    maximum,
    minimum,
    one_if_above,
    product,
    provably_le,
)


@moves("RESHAPE")
def reshape(
    x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = (), scope: Scope
) -> Value:
    if shape is None or shape.rank != 1:
        shape = ops.constant([] if list(new_shape) == [0] else new_shape, INT64)
    sizes = scope.known_part(shape, "the shape")
    if x.type.size == 0 and 0 in sizes and sizes.count(-1) == 1 and None not in sizes:
        rest = product(filter(None, x.shape)) // -product(filter(None, sizes))  # zeros cancel
        shape = ops.dims(rest if size == -1 else size for size in sizes if size is not None)
    return shared.reshape(x, ops.cast(shape, INT64), allowzero=1, scope=scope)


@moves("SHAPE")
def shape_of(x: Value, *, out_type: int = 0) -> Value:
    return ops.dims(x.shape)


@moves("RANK")
def rank_of(x: Value) -> Value:
    return ops.constant(x.rank, INT64)


@moves("SQUEEZE")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = (), declared_shape: Shape) -> Value:
    """If no axis is named, the declared rank tells whether the open ones are meant to be 1."""
    if squeeze_dims:
        return _without(x, {wrap_axis(axis, x.rank) for axis in squeeze_dims})
    are_ones = [Condition.equal(size, 1).decide() for size in x.shape]
    if are_ones.count(False) == len(declared_shape):
        return _without(x, {axis for axis, is_one in enumerate(are_ones) if is_one is not False})
    for axis in (axis for axis, is_one in enumerate(are_ones) if is_one is None):
        is_other = Condition.at_most(2, x.shape[axis]) | Condition.equal(x.shape[axis], 0)
        x = ops.assume(x, is_other, f"axis {axis} is 1. Convert the model with named axes to drop")
    return _without(x, {axis for axis, is_one in enumerate(are_ones) if is_one})


def _without(x: Value, axes: set[int]) -> Value:
    for axis in axes:
        x = conform(x, axis, 1, f"axis {axis} of {list(x.shape)} is not 1")
    return ops.reshape(x, (size for axis, size in enumerate(x.shape) if axis not in axes))


@moves("TRANSPOSE")
def transpose(x: Value, order: Value) -> Value:
    return ops.transpose(x, wrap_axes(known_ints(order, "the order"), x.rank))


@moves("BROADCAST_TO")
def broadcast(x: Value, shape: Value, *, scope: Scope) -> Value:
    return broadcast_to(x, tuple(scope.sizes(shape, "the shape")))


@computes("BROADCAST_ARGS")
def broadcast_args(a: Value, b: Value, *, scope: Scope) -> Value:
    return ops.dims(common_shape(*(tuple(scope.sizes(each, "a shape")) for each in (a, b))))


@moves("FILL")
def fill(shape: Value, element: Value, *, scope: Scope) -> Value:
    return broadcast(ops.reshape(element, ()), shape, scope=scope)


@computes("ZEROS_LIKE")
def zeros_like(x: Value) -> Value:
    return ops.full(x.shape, 0, x.dtype)


moves("EXPAND_DIMS")(shared.unsqueeze)
moves("TILE")(shared.tile)


@computes("RANGE")
def range_of(start: Value, limit: Value, delta: Value, *, scope: Scope) -> Value:
    """Fractions are counted and added up in their own precision, so that roundings accumulate."""
    if not is_float(start.dtype) or (_is_small_integer(start) and _is_small_integer(delta)):
        return creation.range_of(start, limit, delta, scope=scope)
    start, limit, delta = (one_number(x, "each operand") for x in (start, limit, delta))
    steps = compute("ceil", compute("div", compute("sub", limit, start), delta))
    (count,) = scope.sizes(ops.cast(compute("max", steps, 0), INT64), "the length")
    terms = elementwise("select", compute("equal", ops.iota([count]), 0), start, delta)
    return ops.cumulate("add", terms, 0)


def _is_small_integer(x: Value) -> bool:
    number = ops.literal(x)
    return number is not None and abs(number) < 2**20 and number % 1 == 0


@converts("CONCATENATION")
def concatenation(
    first: Tensor, *others: Tensor, axis: int, fused_activation_function: int, out: Format
) -> Value:
    parts = (_on_scale(part, out) for part in (first, *others))
    joined = shared.concat(*(ops.reshape(x, x.shape or [1]) for x in parts), axis=axis)
    require(not (out.is_quantised and fused_activation_function), "it cannot have an activation")
    return limited(joined, fused_activation_function)


def _on_scale(x: Tensor, out: Format) -> Value:
    """Only old uint8 models have parts of other scales. The reference converts through floats."""
    if not out.is_quantised or (x.scale, x.zero) == (out.scale, out.zero):
        return x.value
    if x.dtype != UINT8:
        raise UnsupportedError("its parts differ in scale, which only uint8 allows.")
    factor = x.scale * (1 / out.scale)
    steps = rounded(np.arange(256, dtype=FLOAT32) * factor - x.zero * factor)
    return ops.gather(
        ops.constant(np.clip(steps + out.zero, 0, 255), UINT8), [ops.cast(x.value, INT32)]
    )


@moves("PACK")
def pack(first: Value, *others: Value, values_count: int, axis: int) -> Value:
    return shared.concat(
        *(shared.unsqueeze_by_attribute(x, axes=[axis]) for x in (first, *others)), axis=axis
    )


@moves("UNPACK")
def unpack(x: Value, *, num: int, axis: int, result_count: int) -> list[Value]:
    parts = split_by_attribute(x, axis=axis, split=[1] * result_count, result_count=result_count)
    return [_without(part, {wrap_axis(axis, x.rank)}) for part in parts]


@moves("SPLIT")
def split(axis: Value, x: Value, *, num_splits: int, result_count: int) -> list[Value]:
    along = wrap_axis(int(known_number(axis, "the axis")), x.rank)
    require(result_count, "it has no outputs")
    sizes = [x.shape[along] // result_count] * result_count
    return split_by_attribute(x, axis=along, split=sizes, result_count=result_count)


@moves("SPLIT_V")
def split_by_sizes(
    x: Value, sizes: Value, axis: Value, *, num_splits: int, result_count: int, scope: Scope
) -> list[Value]:
    along = wrap_axis(int(known_number(axis, "the axis")), x.rank)
    given = scope.sizes(sizes, "the sizes", -1)
    require(result_count and given, "it has no outputs")
    filled = [size + one_if_above(0, size) * (x.shape[along] - sum(given)) for size in given]
    return split_by_attribute(x, axis=along, split=filled, result_count=result_count)


@moves("REVERSE_V2")
def reverse(x: Value, axes: Value) -> Value:
    for axis in wrap_axes(known_ints(axes, "the axes"), x.rank):
        x = reversed_along(x, axis)
    return x


def _pairs(amounts: Value, scope: Scope) -> list[tuple[Dim, Dim]]:
    require(amounts.rank == 2 and amounts.shape[1] == 2, f"the amounts are {amounts.type}")
    sizes = scope.sizes(amounts, "the amounts")
    return list(zip(sizes[::2], sizes[1::2]))


def _zero(x: Tensor) -> Value:
    return ops.constant(x.zero if x.is_quantised else 0, x.dtype)


@converts("PAD", "PADV2")
def pad(x: Tensor, amounts: Tensor, fill: Tensor | None = None, *, scope: Scope) -> Value:
    flat = ops.dims(size for side in zip(*_pairs(amounts.value, scope)) for size in side)
    return shared.pad(x.value, flat, fill.value if fill else _zero(x), scope=scope)


@moves("MIRROR_PAD")
def mirror_pad(x: Value, amounts: Value, *, mode: int, scope: Scope) -> Value:
    """Mode 0 mirrors around the edge element, and mode 1 repeats that."""
    pairs, skipped = _pairs(amounts, scope), int(mode == 0)
    require(len(pairs) == x.rank, f"it has {len(pairs)} pairs for {x.rank} axes")
    for axis, (before, after) in enumerate(pairs):
        size = x.shape[axis]
        for amount in (before, after):
            x = ops.assume(x, Condition.at_most(0, amount), "an amount is negative")
            fits = Condition.at_most(amount, maximum(size - skipped, 0))
            x = ops.assume(x, fits, "it pads more than there is")
        head = ops.slice_axis(x, axis, before - 1 + skipped, before, -1)
        tail = ops.slice_axis(x, axis, size - 1 - skipped, after, -1)
        x = ops.concat([head, x, tail], axis)
    return x


def between_space_and_depth(converter: Callable[..., Value], x: Value, *, block_size: int) -> Value:
    require(x.rank == 4, f"it needs an image, not {x.type}")
    return ops.move_axis(converter(ops.move_axis(x, -1, 1), blocksize=block_size), 1, -1)


moves("DEPTH_TO_SPACE")(partial(between_space_and_depth, shared.depth_to_space))
moves("SPACE_TO_DEPTH")(partial(between_space_and_depth, shared.space_to_depth))


def _blocks(
    x: Value, block: Value, amounts: Value, scope: Scope
) -> tuple[list[Dim], list[tuple[Dim, Dim]]]:
    sizes, pairs = scope.sizes(block, "the block", 1), _pairs(amounts, scope)
    are_positive = all(provably_le(1, size) for size in sizes)
    require(0 < len(sizes) == len(pairs) < x.rank and are_positive, f"the block is {sizes}")
    return sizes, pairs


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(x: Tensor, block: Tensor, amounts: Tensor, *, scope: Scope) -> Value:
    data, (sizes, pairs) = x.value, _blocks(x.value, block.value, amounts.value, scope)
    for axis, (size, pair) in enumerate(zip(sizes, pairs), 1):
        data = ops.pad(data, axis, *pair, _zero(x))
        data = conform(data, axis, data.shape[axis] // size * size, "the block does not divide it")
    rank, (batch, *rest) = len(sizes), data.shape
    counts = [length // size for length, size in zip(rest, sizes)]
    cut = ops.reshape(
        data, (batch, *(n for pair in zip(counts, sizes) for n in pair), *rest[rank:])
    )
    order = [*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), *range(2 * rank + 1, cut.rank)]
    return ops.reshape(ops.transpose(cut, order), (batch * product(sizes), *counts, *rest[rank:]))


@moves("BATCH_TO_SPACE_ND")
def batch_to_space(x: Value, block: Value, amounts: Value, *, scope: Scope) -> Value:
    sizes, pairs = _blocks(x, block, amounts, scope)
    rank, batch, rest = len(sizes), x.shape[0] // product(sizes), x.shape[1:]
    x = conform(x, 0, batch * product(sizes), "the block does not divide the batch")
    cut = ops.reshape(x, (*sizes, batch, *rest))
    order = [
        rank,
        *(axis for at in range(rank) for axis in (rank + 1 + at, at)),
        *range(2 * rank + 1, cut.rank),
    ]
    x = ops.reshape(
        ops.transpose(cut, order), (batch, *map(product, zip(rest, sizes)), *rest[rank:])
    )
    for axis, (before, after) in enumerate(pairs, 1):
        for condition in (
            Condition.at_most(0, minimum(before, after)),
            Condition.at_most(before + after, x.shape[axis]),
        ):
            x = ops.assume(x, condition, "it crops more than there is")
        x = ops.slice_axis(x, axis, before, x.shape[axis] - before - after)
    return x


@moves("MATRIX_SET_DIAG")
def set_diagonal(x: Value, diagonal: Value) -> Value:
    require(x.rank > 1, f"it needs matrices, not {x.type}")
    *batch, rows, columns = x.shape
    length = minimum(rows, columns)
    diagonal = with_shape(diagonal, (*batch, length), "the diagonal")
    column = ops.pad(diagonal, len(batch), 0, rows - length, ops.constant(0, x.dtype))
    is_on = compute("equal", ops.iota(x.shape, x.rank - 1), ops.iota(x.shape, x.rank - 2))
    return elementwise("select", is_on, ops.reshape(column, (*batch, rows, 1)), x)


@moves("MATRIX_DIAG")
def diagonal_matrix(x: Value) -> Value:
    return set_diagonal(ops.full((*x.shape, *x.shape[-1:]), 0, x.dtype), x)
