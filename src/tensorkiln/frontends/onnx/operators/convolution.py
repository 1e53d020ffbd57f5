"""Conv and ConvTranspose, in any number of dimensions."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, conform
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.graph import Value
from tensorkiln.ops.convolution import Sliding
from tensorkiln.symbolic import Condition, Dim, ceil_div, maximum


@converts("Conv")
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
    axes = _slidings(x, weight, group, kernel_shape, auto_pad, strides, dilations, pads)
    x = conform(
        x, 1, weight.shape[1] * group, f"{x.type} does not have the channels of {weight.type}"
    )
    for at, (each, size, taps) in enumerate(zip(axes, x.shape[2:], weight.shape[2:])):
        reach = (taps - 1) * each.dilation + 1
        if auto_pad.startswith("SAME"):
            total = maximum((ceil_div(size, each.stride) - 1) * each.stride + reach - size, 0)
            axes[at] = each = Sliding(each.stride, each.dilation, *_halves(total, auto_pad))
        fits = Condition.at_most(reach, size + each.before + each.after)
        x = ops.assume(x, fits, f"the window of {reach} is larger than the padded axis {at + 2}")
    filters = ops.transpose(_by_group(weight, group), [*range(3, weight.rank + 1), 2, 0, 1])
    return _finished(ops.convolution(ops.move_axis(x, 1, -1), filters, axes), bias)


@converts("ConvTranspose")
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
    axes = _slidings(x, weight, group, kernel_shape, auto_pad, strides, dilations, pads)
    x = conform(x, 1, weight.shape[0], f"{x.type} does not have the channels of {weight.type}")
    extras = _per_axis("output_padding", output_padding, len(axes), 0)
    wanted = _per_axis("output_shape", output_shape[-len(axes) :], len(axes), 0)
    for at, (each, size, taps) in enumerate(zip(axes, x.shape[2:], weight.shape[2:])):
        full = (size - 1) * each.stride + (taps - 1) * each.dilation + 1 + extras[at]
        before, after = each.before, each.after
        if output_shape or auto_pad.startswith("SAME"):
            total = full - (wanted[at] if output_shape else size * each.stride)
            before = _halves(maximum(total, 0), auto_pad)[0]
            after = total - before
        x = ops.assume(
            x, Condition.at_most(before + after, full), "the pads cut more than there is"
        )
        axes[at] = Sliding(each.stride, each.dilation, before, after - extras[at])
    filters = ops.transpose(_by_group(weight, group), [*range(3, weight.rank + 1), 1, 0, 2])
    return _finished(ops.transposed_convolution(ops.move_axis(x, 1, -1), filters, axes), bias)


def _slidings(
    x: Value,
    weight: Value,
    group: int,
    kernel_shape: Sequence[int],
    auto_pad: str,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
) -> list[Sliding]:
    rank = x.rank - 2
    require(rank > 0 and weight.rank == x.rank, f"cannot convolve {x.type} with {weight.type}")
    require(
        group > 0 and weight.shape[0] % group == 0, f"{group} groups do not divide {weight.type}"
    )
    require(0 not in weight.shape[2:], f"the filter {weight.type} is empty")
    agree = (
        Condition.equal(a, b).decide() is not False for a, b in zip(kernel_shape, weight.shape[2:])
    )
    require(all(agree), f"kernel_shape {list(kernel_shape)} is not that of {weight.type}")
    require(
        auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad is {auto_pad!r}"
    )
    pads = _per_axis("pads", pads if auto_pad == "NOTSET" else (), 2 * rank, 0)
    steps = _per_axis("strides", strides, rank, 1), _per_axis("dilations", dilations, rank, 1)
    return [Sliding(*numbers) for numbers in zip(*steps, pads, pads[rank:])]


def _per_axis(name: str, given: Sequence[int], count: int, least: int) -> Sequence[int]:
    valid = len(given) in (0, count) and min(given, default=least) >= least
    require(valid, f"{name} must be {count} numbers of {least} or more, not {list(given)}")
    return given or [least] * count


def _halves(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    smaller = total // 2
    return (smaller, total - smaller) if auto_pad == "SAME_UPPER" else (total - smaller, smaller)


def _by_group(weight: Value, group: int) -> Value:
    return ops.reshape(weight, (group, weight.shape[0] // group, *weight.shape[1:]))


def _finished(result: Value, bias: Value | None) -> Value:
    if bias is not None:
        require(bias.rank == 1, f"the bias is {bias.type}")
        result = ops.compute("add", result, broadcast_to(bias, result.shape))
    return ops.move_axis(result, -1, 1)
