"""What ONNX Runtime's quantisers write."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensorkiln import ops
from tensorkiln.dtypes import FLOAT32, UINT8, is_float
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import elementwise, one_number, with_shape, wrap_axis
from tensorkiln.frontends.formula import Term, call, positions, taken
from tensorkiln.frontends.onnx.operators import activations, pooling, recurrent, reductions, shapes
from tensorkiln.frontends.onnx.operators import quantisation as standard
from tensorkiln.frontends.onnx.operators.products import matmul
from tensorkiln.frontends.onnx.precision import demoted, widened
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import ceil_div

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
    return _through(activations.sigmoid, q, x_scale, x_zero, scale, zero)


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
    return _through(partial(activations.leaky_relu, alpha=alpha), q, x_scale, x_zero, scale, zero)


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
        pooling.average_pool,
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
    return shapes.concat(*(_requantised(x, scale, zero, zero) for x in parts), axis=axis)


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


def _unpacked(data: Value, bits: int) -> Term:
    """Along the last axis, the lowest bits first."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights of {bits} bits are not supported. Use 2, 4 or 8.")
    require(data.dtype == UINT8 and data.rank, f"packed numbers must be uint8, not {data.type}")
    places = (positions(8 // bits) * bits).to(UINT8)
    fields = call(
        "bit_and", call("shift_right", Term(data).reshape(*data.shape, 1), places), 2**bits - 1
    )
    return fields.reshape(*data.shape[:-1], data.shape[-1] * (8 // bits))


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
) -> Value:
    """`accuracy_level` allows less precision than float32, and does not ask for it."""
    require(min(K, N, block_size) > 0, "K, N and block_size must be positive")
    blocks = ceil_div(K, block_size)

    def by_column(x: Value) -> Value:
        return ops.reshape(
            with_shape(ops.reshape(x, [x.type.size]), [x.type.size // N * N], "the weights"),
            (N, x.type.size // N),
        )

    def by_depth(x: Value) -> Term:
        x = with_shape(x, (N, blocks), "scales and zero points")
        return (
            taken(x, [Term(with_shape(groups, [K], "g_idx"))], 1)
            if groups
            else Term(ops.stretch(x, 1, block_size)).part(1, 0, K)
        )

    numbers = Term(
        with_shape(_unpacked(by_column(b), bits).value, (N, blocks * block_size), "the weights")
    ).part(1, 0, K)
    if zeros is not None and not is_float(zeros.dtype):
        packed = with_shape(by_column(zeros), (N, ceil_div(blocks * bits, 8)), "the zero points")
        zeros = _unpacked(packed, bits).part(1, 0, blocks).to(a.dtype).value
    centred = numbers.to(a.dtype) - (by_depth(by_column(zeros)) if zeros else 2 ** (bits - 1))
    result = Term(
        matmul(a, ops.deferred(ops.move_axis((centred * by_depth(by_column(scales))).value, 0, 1)))
    )
    return (result + bias if bias else result).value


@converts("com.microsoft.GatherBlockQuantized", sees="narrow")
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only what is picked is dequantised."""
    axis, along = (wrap_axis(each, data.rank) for each in (gather_axis, quantize_axis))
    require(
        block_size > 0 and scales.rank == data.rank, f"{scales.type} are no scales for {data.type}"
    )
    if axis == along:
        raise UnsupportedError("it gathers along the axis of its blocks.")
    picked, steps, shifts = (
        x and ops.gather(widened(x), [indices], axis) for x in (data, scales, zeros)
    )
    assert picked and steps
    if data.dtype == UINT8:
        picked = _unpacked(picked, bits).value
        shifts = shifts and _unpacked(shifts, bits).value
        shifts = (
            ops.pad(
                shifts,
                shifts.rank - 1,
                0,
                steps.shape[-1] - shifts.shape[-1],
                ops.constant(0, UINT8),
            )
            if shifts
            else ops.full(steps.shape, 2 ** (bits - 1), UINT8)
        )
    along += (indices.rank - 1) * (along > axis)
    return demoted(
        standard.dequantize_linear(picked, steps, shifts, axis=along, block_size=block_size),
        scales.dtype,
    )
