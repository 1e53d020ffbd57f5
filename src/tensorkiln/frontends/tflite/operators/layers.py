"""Convolutions, dense layers and pools. Hybrid ones use their weights as floats."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.dtypes import INT8, INT16, INT32, Array
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, conform
from tensorkiln.frontends.onnx.operators.pooling import taps_inside
from tensorkiln.frontends.onnx.operators.products import matmul
from tensorkiln.frontends.onnx.operators.windows import Windows, per_axis
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.tflite.operators.arithmetic import require_bytes
from tensorkiln.frontends.tflite.quantisation import (
    Format,
    Tensor,
    activated,
    activation_range,
    rescale,
    rescale_once,
    spread,
)
from tensorkiln.frontends.tflite.registry import converts
from tensorkiln.graph import Value, apply
from tensorkiln.ops import Sliding, compute
from tensorkiln.symbolic import Dim, interval, maximum, product


def _windows(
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


def centred_weights(weight: Tensor, axis: int) -> Value:
    """Less the zero points, in as few bits as hold that."""
    require_bytes(weight)
    _, zeros = weight.along(axis, weight.value.shape[axis])
    if weight.dtype == INT8 and not zeros.any():
        return weight.value
    wide = ops.cast(weight.value, INT16)
    return compute(
        "sub", wide, spread(zeros.reshape(-1, *[1] * (wide.rank - axis - 1)), wide, INT16)
    )


def integer_dense(x: Tensor, rows: Value, weights: Value) -> Value:
    """`rows` is [M, K] of `x`'s format, and `weights` is [N, K] and centred."""
    (count, depth), columns = rows.shape, weights.shape[0]
    filters = ops.reshape(ops.transpose(weights, [1, 0]), (1, weights.shape[1], 1, columns))
    op = ops.IntegerConv((Sliding(1, count),), x.zero)
    return ops.reshape(apply(op, ops.reshape(rows, (1, count, depth)), filters), (count, columns))


def biased(sums: Value, bias: Tensor | None) -> Value:
    if bias is None:
        return sums
    return compute("add", sums, broadcast_to(bias.value, sums.shape))


def _largest_sum(depth: Dim, bias: Tensor | None) -> float:
    if bias and not ops.is_known(bias.value):
        return math.inf
    offset = np.abs(ops.contents(bias.value), dtype=float).max(initial=0) if bias else 0
    return interval(depth)[1] * 255 * 255 + float(offset)


def _factors(x: Tensor, weight: Tensor, axis: int, out: Format, in_floats: bool) -> Array:
    """For a single scale, some of the references multiply two of the three in float32."""
    scales, _ = weight.along(axis, weight.value.shape[axis])
    unit = (
        x.scale * scales if in_floats and scales.size == 1 else float(x.scale) * np.float64(scales)
    )
    return np.asarray(unit, np.float64) / float(out.scale)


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
    filters = centred_weights(weight, axis) if x.is_quantised else weight.real()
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
        return activated(biased(ops.conv(data, filters, axes), bias), activation)
    require_bytes(x)
    sums = biased(apply(ops.IntegerConv(tuple(axes), x.zero), data, filters), bias)
    factors = _factors(x, weight, axis, out, in_floats=x.dtype != INT8)
    return out.requantised(
        sums, factors, activation_range(activation), _largest_sum(product(taps) * inputs, bias)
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
    data, axes = _windows(x.value, weight.value.shape[1:-1], padding, *steps)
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
    """The shapes give the multiplier. Files often hold a wrong one."""
    steps = (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    data, axes = _windows(x.value, weight.value.shape[1:-1], padding, *steps)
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
    data, axes = _windows(x.value, weight.value.shape[:-2], padding, *steps)
    filters = ops.reshape(weight.value, (*weight.value.shape[:-1], 1, weight.value.shape[-1]))
    return activated(biased(ops.conv(data, filters, axes), bias), fused_activation_function)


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
    _, forward = _windows(
        ops.full(tuple(sizes), 0, x.dtype), filters.shape[1:3], padding, (stride_h, stride_w)
    )
    axes = [replace(each, count=size) for each, size in zip(forward, sizes[1:])]
    data, filters = (
        (x.centred(), ops.cast(centred_weights(weight, 0), INT32))
        if x.is_quantised
        else (x.value, weight.real())
    )
    filters = ops.reshape(ops.move_axis(filters, 0, -1), (*filters.shape[1:], 1, filters.shape[0]))
    sums = biased(ops.conv_transpose(data, filters, axes), bias)
    if not x.is_quantised:
        return activated(sums, fused_activation_function)
    require_bytes(x)
    factors = _factors(x, weight, 0, out, in_floats=x.dtype != INT8)
    return out.finished(rescale(sums, factors), activation_range(fused_activation_function))


@converts("FULLY_CONNECTED")
def fully_connected(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    fused_activation_function: int = 0,
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: int = 0,
    out: Format,
    rounding: str,
) -> Value:
    require(
        weight.value.rank == 2 and x.value.rank,
        f"cannot multiply {x.value.type} by {weight.value.type}",
    )
    (columns, depth), size = weight.value.shape, x.value.type.size
    count = size // maximum(depth, 1)
    flat = conform(
        ops.reshape(x.value, [size]), 0, count * depth, f"{x.value.type} is not rows of {depth}"
    )
    rows, shape = (
        ops.reshape(flat, (count, depth)),
        x.value.shape[:-1] if keep_num_dims else (count,),
    )
    if not x.is_quantised:
        sums = biased(ops.dense(rows, ops.transpose(weight.real(), [1, 0])), bias)
        return ops.reshape(activated(sums, fused_activation_function), (*shape, columns))
    require_bytes(x)
    sums = biased(integer_dense(x, rows, centred_weights(weight, 0)), bias)
    rounds_once = rounding == "litert"
    factors = _factors(x, weight, 0, out, in_floats=not rounds_once)
    bounds = activation_range(fused_activation_function)
    if rounds_once:
        result = out.finished(rescale_once(sums, factors), bounds)
    else:
        result = out.requantised(sums, factors, bounds, _largest_sum(depth, bias))
    return ops.reshape(result, (*shape, columns))


@converts("BATCH_MATMUL")
def batch_matmul(
    a: Tensor,
    b: Tensor,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
    out: Format,
) -> Value:
    require(min(a.value.rank, b.value.rank) > 1, "it needs matrices")
    sides = (a.centred(), b.centred()) if a.is_quantised else (a.value, b.real())
    sums = matmul(
        *(ops.move_axis(x, -1, -2) if turned else x for x, turned in zip(sides, (adj_x, adj_y)))
    )
    if not a.is_quantised:
        return sums
    require_bytes(a, b)
    return out.finished(rescale(sums, float(a.scale * b.scale) / float(out.scale)))


def pool(
    kind: str,
    x: Tensor,
    *,
    padding: int,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: int,
    out: Format,
) -> Value:
    taps = per_axis("the filter", (filter_height, filter_width), 2, 1)
    data, axes = _windows(x.value, taps, padding, (stride_h, stride_w))
    if kind == "max":
        result = ops.pool("max", data, axes)
    elif kind == "mean":
        result = _mean(ops.cast(data, INT32) if x.is_quantised else data, axes)
    else:
        result = compute("sqrt", _mean(compute("mul", data, data), axes))
    if x.is_quantised:
        return out.saturated(ops.cast(result, INT32), activation_range(fused_activation_function))
    return activated(result, fused_activation_function)


def _mean(x: Value, axes: list[Sliding]) -> Value:
    """Integers round to the nearest, with ties going away from zero."""
    sums = ops.pool("add", x, axes)
    count = compute(
        "mul", *(taps_inside(each, x.shape[at], sums, at) for at, each in enumerate(axes, 1))
    )
    if x.dtype == INT32:
        sums = compute(
            "add", sums, compute("mul", compute("sign", sums), compute("shift_right", count, 1))
        )
    return compute("div", sums, count)


for name, kind in {"MAX_POOL_2D": "max", "AVERAGE_POOL_2D": "mean", "L2_POOL_2D": "l2"}.items():
    converts(name)(partial(pool, kind))
