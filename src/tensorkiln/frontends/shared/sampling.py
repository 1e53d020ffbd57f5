"""Reading an image between its pixels, at positions that are data."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT32, INT64, is_float
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import common_shape, with_shape
from tensorkiln.frontends.formula import Term, call, positions, where
from tensorkiln.frontends.shared.interpolation import tap_weight
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.frontends.windows import Windows
from tensorkiln.graph import Value, apply
from tensorkiln.symbolic import Condition, Dim, maximum, product

Taps = tuple[Term, Term]
"""Positions along one axis and their weights. The first axis of each counts the taps."""


def taps(at: Term, mode: str = "linear") -> Taps:
    dtype, at = at.value.dtype, at.reshape(1, *at.shape)
    if mode == "nearest":
        return call("round", at), Term(ops.full(at.shape, 1, dtype))
    steps, cubic = (range(-1, 3), -0.75) if mode == "cubic" else (range(2), None)
    offsets = Term(ops.constant(steps, dtype)).reshape(len(steps), *[1] * (len(at.shape) - 1))
    places = call("floor", at) + offsets
    return places, Term(tap_weight(call("abs", at - places).value, cubic))


def sampled(x: Value, images: Term, by_axis: Sequence[Taps], combine: str = "add") -> Term:
    """`x` has its channels last, and so has the result. A tap without weight adds nothing."""
    shape = common_shape(images.shape, *(places.shape[1:] for places, _ in by_axis))
    operands = [images.to(INT64).spread(shape)]
    for (places, weights), size in zip(by_axis, x.shape[1:]):
        x = ops.assume(x, Condition.at_most(size, 2**31 - 1), "the image is too large")
        counts = (places >= 0) & (places < size) & (~weights.equals(0) | (combine == "max"))
        both = where(counts, places, -1).to(INT32), weights.to(x.dtype)
        operands += [each.spread((places.shape[0], *shape)) for each in both]
    return Term(apply(ops.Sample(combine), x, *operands))


def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode, rank = mode.removeprefix("bi"), x.rank - 2
    known = mode in ("linear", "nearest", "cubic") and padding_mode in (
        "zeros",
        "border",
        "reflection",
    )
    require(known and rank > 0, f"it cannot sample {x.type} by {mode!r} with {padding_mode!r}")
    grid, by_axis = with_shape(grid, (x.shape[0], *[None] * rank, rank), "the grid"), []
    for axis, size in enumerate(x.shape[2:]):
        unit = Term(grid).part(-1, rank - 1 - axis).reshape(*grid.shape[:-1]) + 1
        at = unit * 0.5 * (size - 1) if align_corners else (unit * size - 1) * 0.5
        at = at if mode == "cubic" else _folded(at, size, padding_mode, align_corners)
        places, weights = taps(at, mode)
        by_axis.append((_folded(places, size, padding_mode, align_corners), weights))
    data = ops.move_axis(x if is_float(x.dtype) else ops.cast(x, FLOAT32), 1, -1)
    return ops.move_axis(
        sampled(data, positions(x.shape[0], rank), by_axis).to(x.dtype).value, -1, 1
    )


def _folded(at: Term, size: Dim, padding: str, align_corners: int) -> Term:
    if padding == "reflection":
        edge, span = (0, maximum(size - 1, 1)) if align_corners else (0.5, size)
        phase = (at + edge) % (2 * span)
        at = call("min", phase, -phase + 2 * span) - edge
    return at if padding == "zeros" else at.clamp(0, size - 1)


def deform_conv(
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """The windows are sampled into rows, [batch, *places, *taps, channels], for one product."""
    require(x.rank > 2 and min(group, offset_group) > 0, f"it cannot convolve {x.type} in groups")
    rank, batch, channels = x.rank - 2, x.shape[0], x.shape[1] // offset_group * offset_group
    x = with_shape(x, (batch, channels, *[None] * rank), "the data")
    filters = with_shape(weight, [None] * x.rank, "the weights").shape[0] // group
    weight = with_shape(
        weight,
        (filters * group, channels // group, *(kernel_shape or weight.shape[2:])),
        "the weights",
    )
    x, windows = Windows.given(sizes := weight.shape[2:], "NOTSET", strides, dilations, pads).over(
        x
    )
    counts, area = [each.count for each in windows.axes], product(sizes)

    def by_window(given: Value, width: int, role: str) -> Term:
        given = with_shape(given, (batch, offset_group * area * width, *counts), role)
        split = ops.reshape(given, (batch, offset_group, area, width, product(counts)))
        return Term(ops.transpose(split, [0, 4, 2, 1, 3])).reshape(
            batch, *counts, *sizes, offset_group, width
        )

    moves, by_axis = by_window(offsets, rank, "the offsets"), []
    for axis, each in enumerate(windows.axes):
        start = positions(each.count, 2 * rank - axis) * each.stride - each.before
        at = (start + positions(each.taps, rank - axis) * each.dilation).to(x.dtype)
        at += moves.part(-1, axis).reshape(*moves.shape[:-1])
        by_axis.append(taps(at))
    width = channels // offset_group
    data = ops.move_axis(ops.reshape(x, (*x.shape[:-1], offset_group, width)), -2, 1)
    images = positions(batch, 2 * rank + 1) * offset_group + positions(offset_group)
    seen = sampled(ops.reshape(data, (batch * offset_group, *data.shape[2:])), images, by_axis)
    seen = seen * by_window(mask, 1, "the mask") if mask else seen
    result = _mixed(
        seen.reshape(batch * product(counts), area, group, channels // group).value, weight
    )
    result = result + with_shape(bias, result.shape[1:], "the bias") if bias else result
    return ops.move_axis(result.reshape(batch, *counts, filters * group).value, -1, 1)


def _mixed(windows: Value, weight: Value) -> Term:
    rows, area, groups, inputs = windows.shape
    left = ops.reshape(ops.transpose(windows, [2, 0, 3, 1]), (groups, rows, inputs * area))
    right = ops.move_axis(
        ops.reshape(weight, (groups, weight.shape[0] // groups, inputs * area)), 1, 2
    )
    return Term(ops.move_axis(matmul(left, right), 0, 1)).reshape(rows, weight.shape[0])
