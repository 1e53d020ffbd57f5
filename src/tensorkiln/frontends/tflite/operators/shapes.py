"""Operators that make, measure or rearrange tensors."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.dtypes import FLOAT32, INT32, INT64, UINT8
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import (
    broadcast_to,
    common_shape,
    conform,
    known_ints,
    known_number,
    reversed_along,
    wrap_axes,
    wrap_axis,
)
from tensorkiln.frontends.onnx.operators import creation
from tensorkiln.frontends.onnx.operators import shapes as onnx
from tensorkiln.frontends.onnx.operators.indexing import split_by_attribute
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.tflite.quantisation import Format, Tensor, activated, rounded
from tensorkiln.frontends.tflite.registry import computes, converts, moves
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, Dim, maximum, minimum, product


@moves("RESHAPE")
def reshape(
    x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = (), scope: Scope
) -> Value:
    if shape is None or shape.rank != 1:
        shape = ops.constant([] if list(new_shape) == [0] else new_shape, INT64)
    return onnx.reshape(x, ops.cast(shape, INT64), allowzero=1, scope=scope)


@moves("SHAPE")
def shape_of(x: Value, *, out_type: int = 0) -> Value:
    return ops.dims(x.shape)


@moves("RANK")
def rank_of(x: Value) -> Value:
    return ops.constant(x.rank, INT64)


@moves("SQUEEZE")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return onnx.squeeze_by_attribute(x, axes=squeeze_dims)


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


moves("EXPAND_DIMS")(onnx.unsqueeze)
moves("TILE")(onnx.tile)
computes("RANGE")(creation.range_of)


@converts("CONCATENATION")
def concatenation(
    first: Tensor, *others: Tensor, axis: int, fused_activation_function: int, out: Format
) -> Value:
    joined = onnx.concat(*(_on_scale(part, out) for part in (first, *others)), axis=axis)
    require(not (out.is_quantised and fused_activation_function), "it cannot have an activation")
    return activated(joined, fused_activation_function)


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
    return onnx.concat(
        *(onnx.unsqueeze_by_attribute(x, axes=[axis]) for x in (first, *others)), axis=axis
    )


@moves("UNPACK")
def unpack(x: Value, *, num: int, axis: int, result_count: int) -> list[Value]:
    parts = split_by_attribute(x, axis=axis, split=[1] * result_count, result_count=result_count)
    return [onnx.squeeze_by_attribute(part, axes=[axis]) for part in parts]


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
    given = scope.sizes(sizes, "the sizes")
    require(result_count and given, "it has no outputs")
    filled = [x.shape[along] - sum(given) - 1 if size == -1 else size for size in given]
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
    return onnx.pad(x.value, flat, fill.value if fill else _zero(x), scope=scope)


@moves("MIRROR_PAD")
def mirror_pad(x: Value, amounts: Value, *, mode: int, scope: Scope) -> Value:
    """Mode 0 mirrors around the edge element, and mode 1 repeats that."""
    pairs, skipped = _pairs(amounts, scope), int(mode == 0)
    require(len(pairs) == x.rank, f"it has {len(pairs)} pairs for {x.rank} axes")
    for axis, (before, after) in enumerate(pairs):
        size = x.shape[axis]
        for amount in (before, after):
            x = ops.assume(
                x,
                Condition.at_most(amount, maximum(size - skipped, 0)),
                "it pads more than there is",
            )
        head = ops.slice_axis(x, axis, before - 1 + skipped, before, -1)
        tail = ops.slice_axis(x, axis, size - 1 - skipped, after, -1)
        x = ops.concat([head, x, tail], axis)
    return x


def between_space_and_depth(converter: Callable[..., Value], x: Value, *, block_size: int) -> Value:
    require(x.rank == 4, f"it needs an image, not {x.type}")
    return ops.move_axis(converter(ops.move_axis(x, -1, 1), blocksize=block_size), 1, -1)


moves("DEPTH_TO_SPACE")(partial(between_space_and_depth, onnx.depth_to_space))
moves("SPACE_TO_DEPTH")(partial(between_space_and_depth, onnx.space_to_depth))


def _blocks(
    x: Value, block: Value, amounts: Value, scope: Scope
) -> tuple[list[int], list[tuple[Dim, Dim]]]:
    sizes, pairs = known_ints(block, "the block"), _pairs(amounts, scope)
    require(
        len(sizes) == len(pairs) < x.rank and min(sizes, default=0) > 0, f"the block is {sizes}"
    )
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
    require(
        x.rank > 1 and x.shape[-1] == x.shape[-2],
        f"it is supported on square matrices, not {x.type}",
    )
    is_on = compute("equal", ops.iota(x.shape, x.rank - 1), ops.iota(x.shape, x.rank - 2))
    return compute(
        "select", is_on, broadcast_to(ops.reshape(diagonal, (*diagonal.shape, 1)), x.shape), x
    )


@computes("MATRIX_DIAG")
def diagonal_matrix(x: Value) -> Value:
    return set_diagonal(ops.full((*x.shape, *x.shape[-1:]), 0, x.dtype), x)
