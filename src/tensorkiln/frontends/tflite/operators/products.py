"""Matrix products, and the arithmetic that convolutions share."""

import math
from collections.abc import Sequence

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT8, INT16, INT32, INT64, Array
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, conform
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.frontends.tflite.hybrid import as_data_for
from tensorkiln.frontends.tflite.operators.arithmetic import require_bytes
from tensorkiln.frontends.tflite.quantisation import (
    Format,
    Tensor,
    activated,
    activation_range,
    rescale,
    rescale_long,
    rescale_once,
    spread,
)
from tensorkiln.frontends.tflite.registry import converts
from tensorkiln.graph import Value, apply
from tensorkiln.ops import Sliding, compute
from tensorkiln.symbolic import Dim, interval, maximum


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
    sums = integer_conv(x, ops.reshape(rows, (1, count, depth)), filters, [Sliding(1, count)])
    return ops.reshape(sums, (count, columns))


def integer_conv(x: Tensor, data: Value, filters: Value, axes: Sequence[Sliding]) -> Value:
    """Products of int16 are summed in int64, unless the weights show that int32 will do."""
    if x.dtype.itemsize == 1:
        return apply(ops.IntegerConv(tuple(axes), x.zero), data, filters)
    require(x.zero == 0, "16-bit data cannot have a zero point")
    sizes = np.abs(ops.contents(filters), dtype=INT32) if ops.is_known(filters) else None
    fits = sizes is not None and (sizes.sum(tuple(range(sizes.ndim - 2))) < 2**16).all()
    data, filters = (ops.cast(each, INT32 if fits else INT64) for each in (data, filters))
    return ops.conv(data, filters, axes)


def requantised_shorts(
    sums: Value, bias: Tensor | None, factors: Array, activation: int, out: Format
) -> Value:
    """The type of the bias decides that of the arithmetic."""
    if bias and bias.dtype == INT32:
        scaled = rescale(biased(ops.cast(sums, INT32), bias), factors)
    else:
        scaled = rescale_long(biased(ops.cast(sums, INT64), bias), factors)
    return out.finished(scaled, activation_range(activation))


def biased(sums: Value, bias: Tensor | None) -> Value:
    if bias is None:
        return sums
    flat = ops.reshape(bias.value, [bias.value.type.size])
    return compute("add", sums, broadcast_to(flat, sums.shape))


def largest_sum(depth: Dim, bias: Tensor | None) -> float:
    if bias and not ops.is_known(bias.value):
        return math.inf
    offset = np.abs(ops.contents(bias.value), dtype=float).max(initial=0) if bias else 0
    return interval(depth)[1] * 255 * 255 + float(offset)


def rescaling_factors(x: Tensor, weight: Tensor, axis: int, out: Format, in_floats: bool) -> Array:
    """For a single scale, some of the references multiply two of the three in float32."""
    scales, _ = weight.along(axis, weight.value.shape[axis])
    wide = scales.astype(np.float64)
    unit = x.scale * scales if in_floats and scales.size == 1 else float(x.scale) * wide
    return np.asarray(unit, np.float64) / float(out.scale)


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
    rows = ops.reshape(flat, (count, depth))
    shape = x.value.shape[:-1] if keep_num_dims else (count,)
    if not x.is_quantised:
        rows = as_data_for(weight, rows, asymmetric_quantize_inputs)
        sums = biased(ops.dense(rows, ops.transpose(weight.as_offset_weights(), [1, 0])), bias)
        return ops.reshape(activated(sums, fused_activation_function), (*shape, columns))
    sums, rounds_once = integer_dense(x, rows, centred_weights(weight, 0)), rounding == "litert"
    factors = rescaling_factors(x, weight, 0, out, in_floats=not rounds_once)
    bounds = activation_range(fused_activation_function)
    if x.dtype == INT16 and rounds_once:
        total = biased(ops.cast(sums, bias.dtype if bias else INT64), bias)
        result = out.finished(rescale_once(total, factors), bounds)
    elif x.dtype == INT16:
        result = requantised_shorts(sums, bias, factors, fused_activation_function, out)
    elif rounds_once:
        result = out.finished(rescale_once(biased(sums, bias), factors), bounds)
    else:
        result = out.requantised(biased(sums, bias), factors, bounds, largest_sum(depth, bias))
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

    def product(*sides: Value) -> Value:
        turned = (ops.move_axis(x, -1, -2) if adj else x for x, adj in zip(sides, (adj_x, adj_y)))
        return matmul(*turned)

    if out.dtype == INT32:  # the raw sums, which know of no zero point
        return product(ops.cast(a.value, INT32), ops.cast(b.value, INT32))
    if not a.is_quantised:
        rows = ops.move_axis(a.value, -1, -2) if adj_x else a.value
        rows = as_data_for(b, rows, asymmetric_quantize_inputs, rows.rank - 1)
        return product(ops.move_axis(rows, -1, -2) if adj_x else rows, b.as_offset_weights())
    if a.dtype == INT16:
        sums = product(*(ops.cast(each.centred(), INT64) for each in (a, b)))
        return out.finished(rescale_long(sums, float(a.scale * b.scale) / float(out.scale)))
    require_bytes(b)
    sums = product(a.centred(), b.centred())
    return out.finished(rescale(sums, float(a.scale * b.scale) / float(out.scale)))
