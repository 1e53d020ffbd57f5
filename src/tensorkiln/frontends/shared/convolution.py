"""Convolutions of data that has its channels first, in any number of dimensions."""

from collections.abc import Sequence
from dataclasses import replace

from tensorkiln import ops
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, conform
from tensorkiln.frontends.windows import Windows, per_axis
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, maximum


def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    weight = _with_taps(weight, x, group, kernel_shape)
    taps = weight.shape[2:]
    x = _with_channels(x, weight.shape[1] * group, weight)
    x, windows = Windows.given(taps, auto_pad, strides, dilations, pads).over(x)
    filters = ops.transpose(_by_group(weight, group), [*range(3, weight.rank + 1), 2, 0, 1])
    return _finished(ops.conv(x, filters, windows.axes), bias)


def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    weight = _with_taps(weight, x, group, kernel_shape)
    taps = weight.shape[2:]
    x = _with_channels(x, weight.shape[0] // group * group, weight)
    windows, axes = Windows.given(taps, auto_pad, strides, dilations, pads), []
    extras = per_axis("output_padding", output_padding, len(taps), 0)
    wanted = per_axis("output_shape", output_shape[-len(taps) :], len(taps), 0)
    for at, (each, size) in enumerate(zip(windows.axes, x.shape[2:])):
        full = replace(each, count=size).extent + extras[at]
        before, count = each.before, full - each.before - windows.after[at]
        if output_shape or auto_pad.startswith("SAME"):
            count = wanted[at] if output_shape else size * each.stride
            before = windows.halves(maximum(full - count, 0))[0]
        x = ops.assume(x, Condition.at_most(0, count), "the pads cut more than there is")
        axes.append(replace(each, count=count, before=before))
    filters = ops.transpose(_by_group(weight, group), [*range(3, weight.rank + 1), 1, 0, 2])
    return _finished(ops.conv_transpose(ops.move_axis(x, 1, -1), filters, axes), bias)


def _with_taps(weight: Value, x: Value, group: int, kernel_shape: Sequence[int]) -> Value:
    require(x.rank > 2 and weight.rank == x.rank, f"cannot convolve {x.type} with {weight.type}")
    divides = group > 0 and Condition.equal(weight.shape[0] % group, 0).decide() is not False
    require(divides, f"{group} groups do not divide {weight.type}")
    require(0 not in weight.shape[2:], f"the filter {weight.type} is empty")
    problem = f"kernel_shape {list(kernel_shape)} is not that of {weight.type}"
    require(len(kernel_shape) in (0, weight.rank - 2), problem)
    for axis, taps in enumerate(kernel_shape, 2):
        weight = conform(weight, axis, taps, problem)
    return weight


def _with_channels(x: Value, channels: Dim, weight: Value) -> Value:
    for taps in weight.shape[2:]:
        x = ops.assume(x, Condition.at_most(1, taps), "the filter is empty")
    return conform(x, 1, channels, f"{x.type} does not have the channels of {weight.type}")


def _by_group(weight: Value, group: int) -> Value:
    divides = Condition.equal(weight.shape[0] % group, 0)
    weight = ops.assume(weight, divides, f"{group} groups do not divide {weight.type}")
    return ops.reshape(weight, (group, weight.shape[0] // group, *weight.shape[1:]))


def _finished(result: Value, bias: Value | None) -> Value:
    if bias is not None:
        require(bias.rank == 1, f"the bias is {bias.type}")
        result = ops.compute("add", result, broadcast_to(bias, result.shape))
    return ops.move_axis(result, -1, 1)
