"""GridSample, AffineGrid and DeformConv."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import with_shape
from tensorkiln.frontends.formula import Term, positions, total
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.frontends.shared.sampling import grid_sample, taps, weighted, zero_outside
from tensorkiln.frontends.windows import Windows
from tensorkiln.graph import Value
from tensorkiln.symbolic import maximum, product

converts("GridSample")(grid_sample)


@converts("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0, scope: Scope) -> Value:
    sizes = scope.sizes(size, "the size")
    require(len(sizes) in (4, 5), f"the size has {len(sizes)} entries, not 4 or 5")
    rank = len(sizes) - 2
    matrix = Term(with_shape(theta, (sizes[0], rank, rank + 1), "theta"))
    columns = [matrix.part(2, at).reshape(sizes[0], *[1] * rank, rank) for at in range(rank + 1)]
    grid = columns[-1]
    for at, length in enumerate(reversed(sizes[2:])):
        twice = positions(length, at + 1, theta.dtype) * 2
        unit = twice / maximum(length - 1, 1) if align_corners else (twice + 1) / length
        grid += (unit - 1) * columns[at]
    return grid.value


@converts("DeformConv")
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
        by_axis.append([zero_outside(tap, x.shape[axis + 1]) for tap in taps(at)])
    data = ops.move_axis(
        ops.reshape(x, (*x.shape[:-1], offset_group, channels // offset_group)), -2, 1
    )
    seen = total(weighted(data, [positions(batch, 2 * rank + 1), positions(offset_group)], by_axis))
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
