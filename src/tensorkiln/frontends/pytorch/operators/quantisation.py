"""The operators that PyTorch's quantisers put into a program."""

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64, INT32, DType
from tensorkiln.frontends.formula import Term, call, where
from tensorkiln.frontends.pytorch.numbers import Number, as_term
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.graph import Value, apply


def _per_axis(x: Value, numbers: Number, dtype: DType, axis: int = -1) -> Value:
    term = as_term(numbers, dtype)
    if term.value.type.size == 1:
        return term.reshape().spread(x.shape)
    return term.reshape(*term.shape, *[1] * (x.rank - 1 - axis % x.rank)).spread(x.shape)


def _quantised(
    x: Value, scale: Number, zero: Number, axis: int, low: int, high: int, dtype: DType
) -> Value:
    steps = Term(x).to(FLOAT32) * call("div", 1, _per_axis(x, scale, FLOAT32, axis))
    if max(-low, high) >= 2**16:
        return (
            (call("round", steps) + _per_axis(x, zero, FLOAT32, axis))
            .to(FLOAT64)
            .clamp(low, high)
            .to(dtype)
            .value
        )
    return ops.quantise(steps.value, _per_axis(x, zero, INT32, axis), (low, high), dtype)


def _dequantised(q: Value, scale: Number, zero: Number | None, axis: int) -> Value:
    zeros = _per_axis(q, zero or 0, q.dtype, axis)
    return apply(ops.Dequantise(), q, zeros, _per_axis(q, scale, FLOAT32, axis))


@converts("quantized_decomposed.quantize_per_tensor")
def quantise(x: Value, scale: Number, zero: Number, low: int, high: int, *, to: DType) -> Value:
    return _quantised(x, scale, zero, -1, low, high, to)


@converts("quantized_decomposed.quantize_per_channel")
def quantise_channels(
    x: Value, scales: Value, zeros: Value, axis: int, low: int, high: int, *, to: DType
) -> Value:
    return _quantised(x, scales, zeros, axis, low, high, to)


@converts("quantized_decomposed.dequantize_per_tensor")
def dequantise(q: Value, scale: Number, zero: Number, *_: object) -> Value:
    return _dequantised(q, scale, zero, -1)


@converts("quantized_decomposed.dequantize_per_channel")
def dequantise_channels(
    q: Value, scales: Value, zeros: Value | None, axis: int, *_: object
) -> Value:
    return _dequantised(q, scales, zeros, axis)


@converts("fake_quantize_per_channel_affine_cachemask")
def round_channels(
    x: Value, scales: Number, zeros: Number, axis: int, low: int, high: int
) -> list[Value]:
    return [_dequantised(_quantised(x, scales, zeros, axis, low, high, INT32), scales, zeros, axis)]


@converts("fake_quantize_per_tensor_affine_cachemask")
def round_tensor(x: Value, scale: Number, zero: Number, low: int, high: int) -> list[Value]:
    return round_channels(x, scale, zero, -1, low, high)


@converts("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def round_if_enabled(
    x: Value, scale: Value, zero: Value, is_on: Value, low: int, high: int
) -> list[Term]:
    return [where(Term(is_on).reshape() > 0, round_tensor(x, scale, zero, low, high)[0], x)]
