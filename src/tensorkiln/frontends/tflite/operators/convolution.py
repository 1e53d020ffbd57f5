"""Convolutions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT16, INT32, INT64, UINT8
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import conform
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.tflite.hybrid import as_data_for
from tensorkiln.frontends.tflite.operators.products import (
    biased,
    centred_weights,
    integer_conv,
    largest_sum,
    requantised_shorts,
    rescaling_factors,
)
from tensorkiln.frontends.tflite.quantisation import (
    Format,
    Tensor,
    activation_range,
    limited,
    rescale,
)
from tensorkiln.frontends.tflite.registry import converts
from tensorkiln.frontends.windows import Windows
from tensorkiln.graph import Value
from tensorkiln.ops import Sliding
from tensorkiln.symbolic import Dim, maximum, product


def windows_over(
    x: Value,
    taps: Sequence[Dim],
    padding: int,
    strides: Sequence[int],
    dilations: Sequence[int] = (),
) -> tuple[Value, list[Sliding]]:
    require(x.rank == len(taps) + 2 == len(strides) + 2, f"its windows do not fit {x.type}")
    require(0 not in taps and padding in (0, 1), "its window or its padding is impossible")
    given = Windows.given(taps, "VALID" if padding else "SAME_UPPER", strides, dilations, ())
    x, windows = given.over_channels_last(x)
    return x, windows.axes


def _with_channels(x: Value, usual: Dim) -> Value:
    """Kernels need their number when compiling, so an open one is checked when the model runs."""
    if isinstance(x.shape[-1], int):
        return x
    return conform(x, -1, usual, f"it needs {usual} channels")


def _convolved(
    x: Tensor,
    data: Value,
    weight: Tensor,
    bias: Tensor | None,
    axes: list[Sliding],
    activation: int,
    out: Format,
    is_depthwise: bool = False,
) -> Value:
    axis = weight.value.rank - 1 if is_depthwise else 0
    filters = centred_weights(weight, axis) if x.is_quantised else weight.as_weights()
    first, *taps, last = filters.shape
    inputs, outputs = (first, last) if is_depthwise else (last, first)
    groups = data.shape[-1] // maximum(inputs, 1)
    fits = groups * inputs == data.shape[-1] and groups != 0 and outputs % groups == 0
    require(
        fits and (inputs == 1 or not is_depthwise),
        f"cannot convolve {data.type} with {filters.type}",
    )
    filters = filters if is_depthwise else ops.move_axis(filters, 0, -1)
    filters = ops.reshape(filters, (*taps, inputs, groups, outputs // groups))
    if not x.is_quantised:
        scales = weight.quantisation.scales if weight.quantisation else np.ones(1)
        data = as_data_for(weight, data, is_depthwise or (scales != scales[0]).any())
        return limited(biased(ops.conv(data, filters, axes), bias), activation)
    sums = integer_conv(x, data, filters, axes)
    factors = rescaling_factors(x, weight, axis, out, in_floats=x.dtype == UINT8)
    if x.dtype == INT16:
        return requantised_shorts(sums, bias, factors, activation, out)
    return out.requantised(
        biased(sums, bias),
        factors,
        activation_range(activation),
        largest_sum(product(taps) * inputs, bias),
    )


@converts("CONV_2D")
def conv_2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
    quantized_bias_type: int,
    out: Format,
) -> Value:
    steps = (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    data, axes = windows_over(x.value, weight.value.shape[1:-1], padding, *steps)
    data = _with_channels(data, weight.value.shape[-1])
    return _convolved(x, data, weight, bias, axes, fused_activation_function, out)


@converts("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    depth_multiplier: int,
    fused_activation_function: int,
    out: Format,
) -> Value:
    """The shapes give the multiplier, if they can. Files often hold a wrong one."""
    steps = (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    data, axes = windows_over(x.value, weight.value.shape[1:-1], padding, *steps)
    data = _with_channels(data, weight.value.shape[-1] // max(depth_multiplier, 1))
    return _convolved(x, data, weight, bias, axes, fused_activation_function, out, True)


@converts("CONV_3D")
def conv_3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
) -> Value:
    steps = (
        (stride_d, stride_h, stride_w),
        (dilation_d_factor, dilation_h_factor, dilation_w_factor),
    )
    data, axes = windows_over(x.value, weight.value.shape[:-2], padding, *steps)
    data = _with_channels(data, weight.value.shape[-2])
    filters = ops.reshape(weight.value, (*weight.value.shape[:-1], 1, weight.value.shape[-1]))
    return limited(biased(ops.conv(data, filters, axes), bias), fused_activation_function)


@converts("TRANSPOSE_CONV")
def transpose_conv(
    shape: Tensor,
    weight: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    fused_activation_function: int,
    quantized_bias_type: int,
    out: Format,
    scope: Scope,
) -> Value:
    sizes, filters = scope.sizes(shape.value, "the shape"), weight.value
    require(len(sizes) == filters.rank == x.value.rank == 4, "it needs four axes")
    _, forward = windows_over(
        ops.full(tuple(sizes), 0, x.dtype), filters.shape[1:3], padding, (stride_h, stride_w)
    )
    axes = [replace(each, count=size) for each, size in zip(forward, sizes[1:])]
    data, filters = (
        (x.centred(), ops.cast(centred_weights(weight, 0), INT32))
        if x.is_quantised
        else (x.value, weight.as_weights())
    )
    data = _with_channels(data, filters.shape[-1])
    filters = ops.reshape(ops.move_axis(filters, 0, -1), (*filters.shape[1:], 1, filters.shape[0]))
    if not x.is_quantised:
        sums = ops.conv_transpose(as_data_for(weight, data, True), filters, axes)
        return limited(biased(sums, bias), fused_activation_function)
    factors = rescaling_factors(x, weight, 0, out, in_floats=x.dtype == UINT8)
    if x.dtype == INT16:
        sums = ops.conv_transpose(ops.cast(data, INT64), ops.cast(filters, INT64), axes)
        return requantised_shorts(sums, bias, factors, fused_activation_function, out)
    sums = biased(ops.conv_transpose(data, filters, axes), bias)
    return out.finished(rescale(sums, factors), activation_range(fused_activation_function))
