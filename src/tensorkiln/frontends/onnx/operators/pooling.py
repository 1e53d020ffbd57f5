"""Pools, in any number of dimensions."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import with_length, with_shape
from tensorkiln.frontends.formula import number, positions, where
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.pooling import average_pool, max_pool, taps_of
from tensorkiln.frontends.windows import Windows
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, product

converts("MaxPool")(max_pool)
converts("AveragePool")(average_pool)


@converts("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    windows = Windows.given(taps_of(x, kernel_shape), auto_pad, strides, dilations, pads)
    x, windows = windows.over(x, ceil_mode)
    return ops.move_axis(_norm(x, p, lambda powers: ops.pool("add", powers, windows.axes)), -1, 1)


@converts("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return _norm(x, p, lambda powers: ops.reduce("add", powers, range(2, x.rank)))


def _norm(x: Value, p: int, add_up: Callable[[Value], Value]) -> Value:
    require(p > 0, f"p is {p}")
    sums = add_up(compute("pow", compute("abs", x), p))
    return compute("sqrt", sums) if p == 2 else compute("pow", sums, 1 / p)


@converts("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    scope: Scope,
) -> Value:
    windows = Windows.given(taps_of(x, kernel_shape), "NOTSET", strides, (), pads)
    spans = zip(windows.axes, windows.after, x.shape[2:])
    shape = [
        *x.shape[:2],
        *(replace(a, count=n).extent - a.before - after for a, after, n in spans),
    ]
    if output_shape is not None:
        shape = scope.sizes(with_length(output_shape, x.rank, "the shape"), "the shape")
    for size in shape:
        x = ops.assume(x, Condition.at_most(0, size), f"shape {shape} is negative")
    places = with_shape(indices, x.shape, "the indices")
    return ops.reshape(ops.scatter(ops.full((product(shape),), 0, x.dtype), [places], x), shape)


@converts("Col2Im")
def col2im(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    scope: Scope,
) -> Value:
    """Each element is added where its window took it from. Padding goes to a spare position."""
    image = scope.sizes(image_shape, "the image")
    taps = scope.sizes(with_length(block_shape, len(image), "the block"), "the block", low=1)
    require(x.rank == 3, f"{x.type} and the shapes do not fit")
    batch, channels, rank = x.shape[0], x.shape[1] // product(taps), len(image)
    blank = ops.full((batch, channels, *image), 0, x.dtype)
    blank, windows = Windows.given(taps, "NOTSET", strides, dilations, pads).over(blank)
    scope.settle(blank)
    counts = [each.count for each in windows.axes]
    x = with_shape(x, (batch, channels * product(taps), product(counts)), "the columns")
    place, inside = number(0), number(True, BOOL)
    for after, each, size in zip(range(rank - 1, -1, -1), windows.axes, image):
        at = (
            positions(each.taps, rank + after) * each.dilation
            + positions(each.count, after) * each.stride
            - each.before
        )
        place, inside = place * size + at, inside & (at >= 0) & (at < size)
    places = where(inside, place, area := product(image)).reshape(product(taps) * product(counts))
    columns = ops.move_axis(ops.reshape(x, (batch * channels, *places.shape)), 0, 1)
    sums = ops.scatter(
        ops.full((area + 1, batch * channels), 0, x.dtype), [places.value], columns, "add"
    )
    return ops.reshape(
        ops.move_axis(ops.slice_axis(sums, 0, 0, area), 0, 1), (batch, channels, *image)
    )


@converts("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return ops.mean(x, range(2, x.rank))


@converts("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ops.reduce("max", x, range(2, x.rank))
