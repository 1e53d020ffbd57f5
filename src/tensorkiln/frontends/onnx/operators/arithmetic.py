"""Arithmetic, comparisons, logic and casts."""

import math
from functools import partial, reduce

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, FLOAT64, is_float, limits
from tensorkiln.base.scalars import TRIGONOMETRIC
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import elementwise
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.graph import Value
from tensorkiln.ops import compute


def unary(function: str, x: Value) -> Value:
    return compute(function, x)


def binary(function: str, a: Value, b: Value) -> Value:
    return elementwise(function, a, b)


def swapped(function: str, a: Value, b: Value) -> Value:
    return elementwise(function, b, a)


def variadic(function: str, first: Value, *others: Value) -> Value:
    return reduce(partial(binary, function), others, first)


for name in ("Neg", "Abs", "Sign", "Floor", "Ceil", "Round", "Not"):
    converts(name)(partial(unary, name.lower()))
for name in ("Sqrt", "Exp", "Log", "Erf", "Expm1", "Log1p", *map(str.title, TRIGONOMETRIC)):
    converts(name)(partial(unary, name.lower()))
for name in ("Add", "Sub", "Mul", "Div", "Equal", "Less", "And", "Or", "Xor"):
    converts(name)(partial(binary, name.lower()))
for name in ("And", "Or", "Xor"):
    converts(f"Bitwise{name}")(partial(binary, f"bit_{name.lower()}"))
converts("LessOrEqual")(partial(binary, "less_equal"))
converts("Greater")(partial(swapped, "less"))
converts("GreaterOrEqual")(partial(swapped, "less_equal"))
converts("Max")(partial(variadic, "max"))
converts("Min")(partial(variadic, "min"))
converts("Sum")(partial(variadic, "add"))


@converts("Mean")
def mean(first: Value, *others: Value) -> Value:
    return compute("div", variadic("add", first, *others), 1 + len(others))


@converts("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return elementwise("rem" if fmod else "mod", a, b)


@converts("Pow")
def power(x: Value, exponent: Value) -> Value:
    common = FLOAT64 if is_float(exponent.dtype) and not is_float(x.dtype) else x.dtype
    return ops.cast(elementwise("pow", ops.cast(x, common), ops.cast(exponent, common)), x.dtype)


@converts("Reciprocal")
def reciprocal(x: Value) -> Value:
    return compute("div", 1, x)


@converts("Where")
def where(condition: Value, a: Value, b: Value) -> Value:
    return elementwise("select", condition, a, b)


@converts("IsNaN")
def is_nan(x: Value) -> Value:
    return compute("not", compute("equal", x, x))


@converts("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    found = ops.full(x.shape, False, BOOL)
    for wanted, infinity in ((detect_negative, -math.inf), (detect_positive, math.inf)):
        if wanted and is_float(x.dtype):
            found = compute("or", found, compute("equal", x, infinity))
    return found


@converts("BitwiseNot")
def bitwise_not(x: Value) -> Value:
    return compute("bit_xor", x, -1 if x.dtype.kind == "i" else limits(x.dtype)[1])


@converts("BitShift")
def bit_shift(x: Value, places: Value, *, direction: str) -> Value:
    require(direction in ("LEFT", "RIGHT"), f"there is no direction {direction!r}")
    return elementwise(f"shift_{direction.lower()}", x, places)
