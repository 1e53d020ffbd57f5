"""Arithmetic, comparisons and changes of type."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, FLOAT64, INT16, INT32, is_float, is_integer, limits
from tensorkiln.base.scalars import identity_of
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import elementwise
from tensorkiln.frontends.formula import Term, call, where
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.tflite.fixed_point import FixedPoint
from tensorkiln.frontends.tflite.quantisation import (
    Format,
    Tensor,
    activation_range,
    as_fixed_point,
    clamped,
    limited,
    nearest_integer,
    rescale,
)
from tensorkiln.frontends.tflite.registry import computes, converts, moves
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Shape, product


def require_bytes(*tensors: Format) -> None:
    if any(each.dtype.itemsize != 1 for each in tensors):
        raise UnsupportedError("it is supported on 8-bit quantised tensors, not on 16-bit ones.")


def _on_one_scale(a: Tensor, b: Tensor, headroom: int) -> tuple[Value, Value, float]:
    """Both operands, and the real number that their unit stands for."""
    common = 2 * float(max(a.scale, b.scale))

    def scaled(tensor: Tensor) -> Value:
        if (factor := float(tensor.scale) / common) == 0.5 and headroom:
            return compute("shift_left", tensor.centred(), headroom - 1)
        largest = 256**tensor.dtype.itemsize - 1 << headroom
        return rescale(compute("shift_left", tensor.centred(), headroom), factor, largest)

    return scaled(a), scaled(b), common / 2**headroom


def add_or_subtract(
    function: str,
    a: Tensor,
    b: Tensor,
    *,
    fused_activation_function: int = 0,
    pot_scale_int16: bool = True,
    out: Format,
    rounding: str,
) -> Value:
    if not out.is_quantised:
        return limited(elementwise(function, a.value, b.value), fused_activation_function)
    bounds, is_short = activation_range(fused_activation_function), out.dtype == INT16
    may_shift = is_short and pot_scale_int16 and rounding == "litert"
    if may_shift and all(_is_power_of_two(each.scale) for each in (a, b, out)):
        powers = [np.log2(each.scale / out.scale) for each in (a, b)]
        require(max(powers) < 0.5, "an operand's scale is larger than the result's")
        x, y = (compute("shift_rounding", x.centred(), -round(n)) for x, n in zip((a, b), powers))
        return out.finished(elementwise(function, x, y), bounds)
    x, y, unit = _on_one_scale(a, b, 15 if is_short else 20)
    largest = 2**31 if is_short else 255 << 20
    return out.requantised(elementwise(function, x, y), unit / float(out.scale), bounds, largest)


def _is_power_of_two(scale: np.float32) -> bool:
    return bool(abs(np.log2(scale) - np.round(np.log2(scale))) < 1e-3)


converts("ADD")(partial(add_or_subtract, "add"))
converts("SUB")(partial(add_or_subtract, "sub"))


@converts("MUL")
def mul(
    a: Tensor, b: Tensor, *, fused_activation_function: int = 0, out: Format, rounding: str
) -> Value:
    if not out.is_quantised:
        return limited(elementwise("mul", a.value, b.value), fused_activation_function)
    number = np.float32 if rounding == "litert" else np.float64
    factor = number(a.scale) * number(b.scale) / number(out.scale)
    product = elementwise("mul", a.centred(), b.centred())
    largest = (256**a.dtype.itemsize - 1) ** 2
    return out.requantised(product, factor, activation_range(fused_activation_function), largest)


@converts("SQUARED_DIFFERENCE")
def squared_difference(a: Tensor, b: Tensor, *, out: Format) -> Value:
    if not out.is_quantised:
        return square(elementwise("sub", a.value, b.value))
    x, y, unit = _on_one_scale(a, b, 0 if out.dtype == INT16 else 7)
    return out.finished(rescale(square(elementwise("sub", x, y)), unit**2 / float(out.scale)))


@converts("DIV")
def div(
    a: Tensor, b: Tensor, *, fused_activation_function: int = 0, out: Format, scope: Scope
) -> Value:
    """Quantised numbers are multiplied by the reciprocal, with all bits in use."""
    if not out.is_quantised:
        return limited(elementwise("div", a.value, b.value), fused_activation_function)
    require_bytes(a, b)
    below = Term(b.centred())
    scope.require((~below.equals(0)).value, "a divisor is zero")
    above, size = Term(a.centred()), call("abs", below)
    inverse, spare = FixedPoint().reciprocal(size.value)
    reciprocal = call("sign", below) * inverse
    headroom = call("leading_zeros", call("max", above, -1 - above)) - 1
    multiplier, shift = map(
        int, as_fixed_point(float(a.scale) / (float(b.scale) * float(out.scale)))
    )
    quotient = call(
        "mul_high", call("mul_high", call("shift_left", above, headroom), reciprocal), multiplier
    )
    places = 31 - Term(spare) + headroom - shift
    steps = where(places > 31, 0, call("shift_rounding", quotient, places.clamp(0, 31)))
    return out.finished(steps.value, activation_range(fused_activation_function))


@moves("FLOOR_DIV")
def floor_div(a: Value, b: Value) -> Value:
    if is_float(a.dtype):  # in float32, a quotient could round up to a whole number
        quotient = elementwise("div", ops.cast(a, FLOAT64), ops.cast(b, FLOAT64))
        return ops.cast(compute("floor", quotient), a.dtype)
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


for name in ("SIGN", "FLOOR", "CEIL", "ROUND", "SIN", "COS"):
    computes(name)(partial(unary, name.lower()))
moves("NEG")(partial(unary, "neg"))
computes("LOGICAL_NOT")(partial(unary, "not"))
for name, function in {
    "POW": "pow",
    "ATAN2": "atan2",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
}.items():
    computes(name)(partial(binary, function))
moves("FLOOR_MOD")(partial(binary, "mod"))
moves("BITWISE_XOR")(partial(binary, "bit_xor"))


@moves("RIGHT_SHIFT")
def right_shift(x: Value, places: Value) -> Value:
    within = clamped(places, (0, 8 * places.dtype.itemsize - 1))
    return elementwise("shift_right", x, within)


@moves("MAXIMUM")
def maximum(a: Value, b: Value) -> Value:
    return elementwise("greater_of" if is_float(a.dtype) else "max", a, b)


@moves("MINIMUM")
def minimum(a: Value, b: Value) -> Value:
    return elementwise("lesser_of" if is_float(a.dtype) else "min", a, b)


def skipping_nan(combine: str, x: Value) -> Value:
    """LiteRT finds a `max` or a `min` by comparisons, which NaN never wins."""
    if not (is_float(x.dtype) and combine in ("max", "min")):
        return x
    function = "greater_of" if combine == "max" else "lesser_of"
    return compute(function, x, identity_of(combine, x.dtype))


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
def select(condition: Value, a: Value, b: Value, *, declared_shape: Shape) -> Value:
    """A lone element has the rank that the file gives it."""
    chosen = elementwise("select", condition, a, b)
    is_lone = chosen.type.size == product(declared_shape) == 1
    return ops.reshape(chosen, declared_shape) if is_lone else chosen


@moves("SELECT")
def select_rows(condition: Value, a: Value, b: Value, *, declared_shape: Shape) -> Value:
    if condition.rank == 1:
        condition = ops.reshape(condition, (*condition.shape, *[1] * (a.rank - 1)))
    return select(condition, a, b, declared_shape=declared_shape)


@computes("BUCKETIZE")
def bucketize(x: Value, *, boundaries: Sequence[float]) -> Value:
    real = ops.reshape(x if is_float(x.dtype) else ops.cast(x, FLOAT32), (*x.shape, 1))
    passed = compute("not", elementwise("less", real, ops.constant(boundaries, real.dtype)))
    return ops.reshape(ops.reduce("add", ops.cast(passed, INT32), [x.rank]), x.shape)


@moves("CAST")
def cast(x: Value, *, in_data_type: int = 0, out_data_type: int = 0, out: Format) -> Value:
    """A float saturates, and NaN becomes the greatest integer. An integer wraps."""
    if not (is_float(x.dtype) and is_integer(out.dtype)):
        return ops.cast(x, narrow.wide(out.dtype))
    low, high = limits(out.dtype)
    fitting = ops.cast(compute("greater_of", x, float(low)), out.dtype)
    return compute("select", compute("less", x, float(high + 1)), fitting, high)


@moves("DENSIFY")
def densify(x: Value) -> Value:
    """The reader has done that."""
    return x


@converts("DEQUANTIZE")
def dequantize(x: Tensor) -> Value:
    return x.real()


@converts("QUANTIZE")
def quantize(x: Tensor, *, out: Format) -> Value:
    if x.has_scale:
        return out.finished(rescale(x.centred(), float(x.scale) / float(out.scale)))
    scales, zeros = out.spread_over(x.value)
    steps = clamped(compute("div", x.value, scales), (-(2.0**30), 2.0**30))
    whole = compute("add", nearest_integer(steps, INT32), zeros)
    return ops.cast(clamped(whole, limits(out.dtype)), out.dtype)
