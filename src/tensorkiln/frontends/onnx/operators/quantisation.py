"""Quantised operators. Products are spelt in int32, which `passes.integer_products` narrows."""

from typing import Any

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, INT32, UINT8, DType, is_float
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import (
    broadcast_to,
    conform,
    one_number,
    with_shape,
    wrap_axis,
)
from tensorkiln.frontends.formula import Operand, Term, call, where
from tensorkiln.frontends.onnx.operators.casts import cast_to
from tensorkiln.frontends.onnx.reader import dtype_of
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.convolution import conv
from tensorkiln.frontends.shared.precision import converted, demoted, widened
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.graph import Value, apply
from tensorkiln.symbolic import ceil_div


@converts("QuantizeLinear", sees="narrow")
def quantize_linear(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    to = dtype_of(output_dtype) if output_dtype else zero.dtype if zero else UINT8
    require(zero is None or zero.dtype == to, f"the zero point is not {to}")
    exact = dtype_of(precision) if precision else scale.dtype
    exact = exact if narrow.wide(exact).kind == "f" and exact != narrow.POWER_OF_TWO else FLOAT32
    data, step = (widened(converted(each, exact)) for each in (x, scale))
    steps = widened(converted(ops.compute("div", data, _spread(step, x, axis, block_size)), exact))
    zeros = _spread(widened(zero or ops.constant(0, to)), x, axis, block_size)
    if is_float(zeros.dtype):
        shifted = steps if zero is None else (Term(steps) + ops.cast(zeros, steps.dtype)).value
        return cast_to(shifted, to, saturate)
    require(to.itemsize <= 2, f"it cannot quantise to {to}")
    return demoted(ops.quantise(steps, zeros, narrow.finite_range(to), zeros.dtype), to)


@converts("DequantizeLinear", sees="narrow")
def dequantize_linear(
    q: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    to = dtype_of(output_dtype) if output_dtype else scale.dtype
    require(narrow.wide(to).kind == "f", f"it cannot dequantise to {to}")
    given = (widened(zero or ops.constant(0, q.dtype)), ops.cast(widened(scale), narrow.wide(to)))
    zeros, steps = (_spread(each, q, axis, block_size) for each in given)
    if is_float(zeros.dtype):
        return demoted(((Term(widened(q)) - zeros).to(steps.dtype) * steps).value, to)
    return demoted(apply(ops.Dequantise(), widened(q), zeros, steps), to)


def _spread(numbers: Value, x: Value, axis: int, block_size: int) -> Value:
    """One number, one for each position along the axis, or one for each block along it."""
    if numbers.type.size == 1 and (numbers.rank < 2 or not block_size):
        return ops.broadcast(ops.reshape(numbers, ()), x.shape)
    axis = wrap_axis(axis, x.rank)
    if block_size <= 0:
        numbers = with_shape(numbers, [None], "scale and zero point")
        along = ops.reshape(numbers, (*numbers.shape, *[1] * (x.rank - axis - 1)))
        return broadcast_to(along, x.shape)
    blocks = x.type.with_axis(axis, ceil_div(x.shape[axis], block_size)).shape
    repeated = ops.stretch(with_shape(numbers, blocks, "scale and zero point"), axis, block_size)
    return ops.slice_axis(repeated, axis, 0, x.shape[axis])


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    low, high = (call(end, _extreme(end, x), 0) for end in ("min", "max"))
    scale = where(high.equals(low), 1, (high - low) / 255)
    zero = quantised(-low / scale, None, UINT8)
    return quantised(Term(x) / scale, zero, UINT8), scale.value, zero


def _extreme(end: str, x: Value) -> Term:
    """Rows first, since threads can share those."""
    rows = Term(x).reduce(end, -1) if x.rank else Term(x)
    return rows.reduce(end, *range(x.rank)).reshape()


def quantised(steps: Term, zero: Value | None, dtype: DType) -> Value:
    zeros = ops.broadcast(one_number(zero or ops.constant(0, dtype), "the zero point"), steps.shape)
    return ops.quantise(steps.value, zeros, narrow.finite_range(zeros.dtype), zeros.dtype)


def centred(q: Value, zero: Value | None) -> Value:
    if is_float(q.dtype):
        return q if zero is None else (Term(q) - zero).value
    require(
        q.dtype.itemsize == 1 and (zero or q).dtype == q.dtype,
        f"it takes 8-bit integers, not {q.type}",
    )
    return ops.cast(q, INT32) if zero is None else ops.centred(q, broadcast_to(zero, q.shape))


def by_row(numbers: Value) -> Value:
    return (
        ops.reshape(numbers, (*numbers.shape, 1))
        if numbers.rank == 1 and numbers.type.size != 1
        else scalar_if_single(numbers)
    )


def scalar_if_single(numbers: Value) -> Value:
    return ops.reshape(numbers, ()) if numbers.type.size == 1 else numbers


@converts("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return matmul(
        centred(a, a_zero and by_row(a_zero)), centred(b, b_zero and scalar_if_single(b_zero))
    )


@converts("QLinearMatMul", sees="narrow")
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    sums = Term(matmul_integer(*map(widened, (a, b, a_zero, b_zero))))
    factor = (
        Term(by_row(widened(a_scale)))
        * scalar_if_single(widened(b_scale))
        / scalar_if_single(widened(y_scale))
    )
    if y_zero.dtype in narrow.FLOAT8:
        return cast_to((sums.to(FLOAT32) * factor + widened(y_zero)).value, y_zero.dtype)
    return requantised(sums, factor, y_zero)


def requantised(sums: Term, factor: Operand, zero: Value) -> Value:
    return quantised(sums.to(FLOAT32) * factor, zero, zero.dtype)


@converts("ConvInteger")
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **attributes: Any
) -> Value:
    data = centred(x, x_zero and one_number(x_zero, "the zero point"))
    return conv(data, centred(w, w_zero and _by_filter(w_zero, w, w.rank - 1)), **attributes)


@converts("QLinearConv")
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    sums = Term(conv_integer(x, w, x_zero, w_zero, **attributes))
    sums = sums + _by_filter(bias, w, w.rank - 2) if bias else sums
    steps = (one_number(each, "the scale") for each in (x_scale, y_scale))
    return requantised(
        sums, Term(_by_filter(w_scale, w, w.rank - 2)) * next(steps) / next(steps), y_zero
    )


def _by_filter(numbers: Value, w: Value, axes_after: int) -> Value:
    if numbers.type.size == 1:
        return ops.reshape(numbers, ())
    numbers = conform(numbers, 0, w.shape[0], f"{numbers.type} is not a number for each filter")
    return ops.reshape(numbers, (w.shape[0], *[1] * axes_after))
