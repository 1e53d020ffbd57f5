"""Arithmetic, comparisons, logic and casts."""

import math
from functools import partial, reduce

from tensorkiln import ops
from tensorkiln.dtypes import BOOL, FLOAT64, is_float
from tensorkiln.frontends.conventions import elementwise
from tensorkiln.frontends.onnx.reader import dtype_of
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
for name in ("Sqrt", "Exp", "Log", "Tanh", "Erf", "Sin", "Cos"):
    converts(name)(partial(unary, name.lower()))
for name in ("Add", "Sub", "Mul", "Div", "Equal", "Less", "And", "Or", "Xor"):
    converts(name)(partial(binary, name.lower()))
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


@converts("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """`saturate` and `round_mode` concern 8-bit floats only."""
    return ops.cast(x, dtype_of(to))


@converts("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return ops.cast(x, like.dtype)


@converts("Identity")
def identity(x: Value) -> Value:
    return x
