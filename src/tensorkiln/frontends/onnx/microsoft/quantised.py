"""Operators on 8-bit activations, as ONNX Runtime's quantisers write them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import elementwise, one_number, with_shape
from tensorkiln.frontends.formula import Term
from tensorkiln.frontends.onnx.operators import pooling, recurrent, reductions
from tensorkiln.frontends.onnx.operators import quantisation as standard
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.activations import leaky_relu, sigmoid
from tensorkiln.frontends.shared.pooling import average_pool
from tensorkiln.frontends.shared.shapes import concat
from tensorkiln.graph import Value

converts("com.microsoft.QuantizeLinear", sees="narrow")(standard.quantize_linear)
converts("com.microsoft.DequantizeLinear", sees="narrow")(standard.dequantize_linear)


def _real(q: Value, scale: Value, zero: Value | None) -> Value:
    return standard.dequantize_linear(q, one_number(scale, "the scale"), zero)


def _requantised(x: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return standard.quantised(Term(x) / one_number(scale, "the scale"), zero, like.dtype)


def qlinear_binary(
    function: str,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
) -> Value:
    return _requantised(
        elementwise(function, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero, a
    )


converts("com.microsoft.QLinearAdd")(partial(qlinear_binary, "add"))
converts("com.microsoft.QLinearMul")(partial(qlinear_binary, "mul"))


def _through(layer: Callable[[Value], Value], q: Value, *numbers: Value | None) -> Value:
    x_scale, x_zero, scale, zero = numbers
    assert x_scale and scale
    return _requantised(layer(_real(q, x_scale, x_zero)), scale, zero, q)


@converts("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(
    q: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None = None
) -> Value:
    return _through(sigmoid, q, x_scale, x_zero, scale, zero)


@converts("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(
    q: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _through(partial(leaky_relu, alpha=alpha), q, x_scale, x_zero, scale, zero)


@converts("com.microsoft.QLinearSoftmax")
def qlinear_softmax(
    q: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    along = reductions.distribution if opset >= 13 else reductions.distribution_of_trailing_axes
    return _through(partial(along, ops.softmax, axis=axis), q, x_scale, x_zero, scale, zero)


def _pooling(pool: Callable[[Value], Value], channels_last: int, x: Value) -> Value:
    require(x.rank > 2, f"it cannot pool {x.type}")
    return ops.move_axis(pool(ops.move_axis(x, -1, 1)), 1, -1) if channels_last else pool(x)


@converts("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    q: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    channels_last: int = 0,
) -> Value:
    return _through(
        partial(_pooling, pooling.global_average_pool, channels_last),
        q,
        x_scale,
        x_zero,
        scale,
        zero,
    )


@converts("com.microsoft.QLinearAveragePool")
def qlinear_average_pool(
    q: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    pool = partial(
        average_pool,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return _through(partial(_pooling, pool, channels_last), q, x_scale, x_zero, scale, zero)


@converts("com.microsoft.QLinearConcat")
def qlinear_concat(scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    require(triples and len(triples) % 3 == 0, "each part needs a scale and a zero point")
    parts = map(_real, triples[::3], triples[1::3], triples[2::3])
    return concat(*(_requantised(x, scale, zero, zero) for x in parts), axis=axis)


@converts("com.microsoft.QLinearWhere")
def qlinear_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    chosen = elementwise("select", condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return _requantised(chosen, scale, zero, a)


@converts("com.microsoft.QGemm")
def qgemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = (
        ops.move_axis(with_shape(x, (None, None), "an operand"), 0, int(bool(swaps)))
        for x, swaps in ((a, transA), (b, transB))
    )
    sums = Term(standard.matmul_integer(a, b, a_zero, b_zero))
    sums, factor = sums + bias if bias else sums, Term(a_scale) * alpha * b_scale
    if scale is None:
        return (sums.to(FLOAT32) * factor).value
    return standard.requantised(sums, factor / scale, zero or ops.constant(0, a.dtype))


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = Term(standard.matmul_integer(a, b, a_zero, b_zero)).to(FLOAT32)
    result = sums * (Term(standard.scalar_if_single(a_scale)) * standard.scalar_if_single(b_scale))
    return (result + bias if bias else result).value


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    q, scale, zero = standard.dynamic_quantize_linear(a)
    return matmul_integer_to_float(q, b, scale, b_scale, zero, b_zero, bias)


@converts("com.microsoft.DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    memory: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    scope: Scope,
    **attributes: Any,
) -> list[Value]:
    def product(scale: Value, zero: Value, direction: int, data: Value, weights: Value) -> Value:
        own = (
            recurrent.of_direction(
                with_shape(each, (w.shape[0], *each.shape[1:]), "a scale"), direction
            )
            for each in (scale, zero)
        )
        return dynamic_quantize_matmul(data, weights, *own)

    w, r = (ops.move_axis(with_shape(each, [None] * 3, "the weights"), 1, 2) for each in (w, r))
    products = (partial(product, w_scale, w_zero), partial(product, r_scale, r_zero))
    return recurrent.lstm(
        x,
        w,
        r,
        bias,
        lengths,
        hidden,
        memory,
        peepholes,
        scope=scope,
        products=products,
        **attributes,
    )
