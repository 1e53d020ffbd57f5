"""Arithmetic, comparisons and changes of type."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from tensorkiln import ops
from tensorkiln.dtypes import FLOAT32, INT32, is_float
from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.conventions import elementwise
from tensorkiln.frontends.tflite.quantisation import (
    Format,
    Tensor,
    activated,
    activation_range,
    rescale,
)
from tensorkiln.frontends.tflite.registry import computes, converts, moves
from tensorkiln.graph import Value
from tensorkiln.ops import compute


def require_bytes(*tensors: Format) -> None:
    if any(each.dtype.itemsize != 1 for each in tensors):
        raise UnsupportedError("it is supported on 8-bit quantised tensors, not on 16-bit ones.")


def _on_one_scale(a: Tensor, b: Tensor, headroom: int) -> tuple[Value, Value, float]:
    """Both operands, and the real number that their unit stands for."""
    require_bytes(a, b)
    common = 2 * float(max(a.scale, b.scale))

    def scaled(tensor: Tensor) -> Value:
        if (factor := float(tensor.scale) / common) == 0.5:
            return compute("shift_left", tensor.centred(), headroom - 1)
        return rescale(compute("shift_left", tensor.centred(), headroom), factor, 255 << headroom)

    return scaled(a), scaled(b), common / 2**headroom


def add_or_subtract(
    function: str,
    a: Tensor,
    b: Tensor,
    *,
    fused_activation_function: int = 0,
    pot_scale_int16: bool = True,
    out: Format,
) -> Value:
    if not out.is_quantised:
        return activated(elementwise(function, a.value, b.value), fused_activation_function)
    x, y, unit = _on_one_scale(a, b, 20)
    bounds = activation_range(fused_activation_function)
    return out.requantised(elementwise(function, x, y), unit / float(out.scale), bounds, 255 << 20)


converts("ADD")(partial(add_or_subtract, "add"))
converts("SUB")(partial(add_or_subtract, "sub"))


@converts("MUL")
def mul(
    a: Tensor, b: Tensor, *, fused_activation_function: int = 0, out: Format, rounding: str
) -> Value:
    if not out.is_quantised:
        return activated(elementwise("mul", a.value, b.value), fused_activation_function)
    require_bytes(a, b)
    number = np.float32 if rounding == "litert" else np.float64
    factor = number(a.scale) * number(b.scale) / number(out.scale)
    product = elementwise("mul", a.centred(), b.centred())
    return out.requantised(product, factor, activation_range(fused_activation_function), 255 * 255)


@converts("SQUARED_DIFFERENCE")
def squared_difference(a: Tensor, b: Tensor, *, out: Format) -> Value:
    if not out.is_quantised:
        return square(elementwise("sub", a.value, b.value))
    x, y, unit = _on_one_scale(a, b, 7)
    return out.finished(rescale(square(elementwise("sub", x, y)), unit**2 / float(out.scale)))


@computes("DIV")
def div(a: Value, b: Value, *, fused_activation_function: int = 0) -> Value:
    return activated(elementwise("div", a, b), fused_activation_function)


@computes("FLOOR_DIV")
def floor_div(a: Value, b: Value) -> Value:
    if is_float(a.dtype):
        return compute("floor", elementwise("div", a, b))
    remainder = elementwise("rem", a, b)
    rounded_up = compute("not", compute("equal", remainder, elementwise("mod", a, b)))
    return compute("sub", elementwise("div", a, b), ops.cast(rounded_up, a.dtype))


@computes("SQUARE")
def square(x: Value) -> Value:
    return compute("mul", x, x)


@computes("ADD_N")
def add_n(first: Value, *others: Value) -> Value:
    return reduce(partial(elementwise, "add"), others, first)


def unary(function: str, x: Value) -> Value:
    return compute(function, x)


def binary(function: str, a: Value, b: Value) -> Value:
    return elementwise(function, a, b)


for name in ("NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "SQRT", "SIN", "COS"):
    computes(name)(partial(unary, name.lower()))
computes("LOGICAL_NOT")(partial(unary, "not"))
for name, function in {
    "POW": "pow",
    "FLOOR_MOD": "mod",
    "ATAN2": "atan2",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "BITWISE_XOR": "bit_xor",
    "RIGHT_SHIFT": "shift_right",
}.items():
    computes(name)(partial(binary, function))
moves("MAXIMUM")(partial(binary, "max"))
moves("MINIMUM")(partial(binary, "min"))


def compare(function: str, swaps: bool, negates: bool, a: Tensor, b: Tensor) -> Value:
    sides = [a.value, b.value]
    if a.is_quantised:
        require_bytes(a, b)
        sides = [rescale(compute("shift_left", each.centred(), 8), each.scale) for each in (a, b)]
    verdict = elementwise(function, *(reversed(sides) if swaps else sides))
    return compute("not", verdict) if negates else verdict


converts("EQUAL")(partial(compare, "equal", False, False))
converts("NOT_EQUAL")(partial(compare, "equal", False, True))
converts("LESS")(partial(compare, "less", False, False))
converts("LESS_EQUAL")(partial(compare, "less_equal", False, False))
converts("GREATER")(partial(compare, "less", True, False))
converts("GREATER_EQUAL")(partial(compare, "less_equal", True, False))


@moves("SELECT_V2")
def select(condition: Value, a: Value, b: Value) -> Value:
    return elementwise("select", condition, a, b)


@moves("SELECT")
def select_rows(condition: Value, a: Value, b: Value) -> Value:
    if condition.rank == 1:
        condition = ops.reshape(condition, (*condition.shape, *[1] * (a.rank - 1)))
    return select(condition, a, b)


@computes("BUCKETIZE")
def bucketize(x: Value, *, boundaries: Sequence[float]) -> Value:
    real = ops.reshape(x if is_float(x.dtype) else ops.cast(x, FLOAT32), (*x.shape, 1))
    passed = compute("not", elementwise("less", real, ops.constant(boundaries, real.dtype)))
    return ops.reshape(ops.reduce("add", ops.cast(passed, INT32), [x.rank]), x.shape)


@moves("CAST")
def cast(x: Value, *, in_data_type: int = 0, out_data_type: int = 0, out: Format) -> Value:
    if out.dtype == np.float16:
        raise UnsupportedError("float16 is supported for weights only.")
    return ops.cast(x, out.dtype)


@converts("DEQUANTIZE")
def dequantize(x: Tensor) -> Value:
    return x.real()


@converts("QUANTIZE")
def quantize(x: Tensor, *, out: Format) -> Value:
    if x.is_quantised:
        return out.finished(rescale(x.centred(), float(x.scale) / float(out.scale)))
    steps = compute(
        "min", compute("max", compute("div", x.value, float(out.scale)), -(2.0**30)), 2.0**30
    )
    almost_half = compute(
        "mul", compute("sign", steps), float(np.nextafter(np.float32(0.5), np.float32(0)))
    )
    return out.finished(ops.cast(compute("add", steps, almost_half), INT32))
