"""Functions of float32 from multiplications and additions, the same in any number of lanes.

The coefficients are minimax fits of the relative error. Every clamp lets NaN through.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tensorkiln.base.dtypes import FLOAT32, is_float
from tensorkiln.codegen.loop.builder import Builder
from tensorkiln.codegen.loop.expressions import Expr, Literal, any_lane, fma, operate, power_of_two

_EXP = (1.0, 0.999999702, 0.499991447, 0.166676402, 0.0418983921, 0.00829022937)
_LN2_HIGH = 0.693145751953125  # few enough bits that multiples of it are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23 + 126
"""Adding it rounds to a whole number n, and leaves the exponent of 2^(n-1) in the low bits."""

_TANH = (
    (1.0, 0.133839801, 0.00349899614, 2.0661264e-05, 1.34198244e-08),
    (1.0, 0.46717301, 0.0258902069, 0.000329103845, 7.80473044e-07),
)
_ERF = (
    (1.12837923, 0.189160421, 0.0526018143, 0.00371657754, 0.000284564245, 2.07041012e-06),
    (1.0, 0.500972033, 0.113610119, 0.0148710515, 0.00115206069, 3.82844228e-05),
)


_TAIL = (
    -math.log(2),
    -0.797892758,
    -0.31822084,
    -0.0366483081,
    0.00528562691,
    -0.000389449264,
    -1.29244989e-05,
    4.64670819e-06,
    -2.40029528e-07,
)
"""The logarithm of the normal distribution's tail."""
_SINE = (-0.166666597, 0.00833307859, -0.000198106907, 2.60831598e-06)
_PI = (3.140625, 0.0009670257568359375, 6.2771141529083252e-07, 1.2154201256553421e-10)
"""In parts with few enough bits that their multiples are exact, up to `_FARTHEST_ANGLE`."""
_FARTHEST_ANGLE = 6000.0


def compute(k: Builder, function: str, *operands: Expr) -> Expr:
    """Any scalar operation, in the cheapest form that is known for it."""
    if operands[0].dtype == FLOAT32 and function in _APPROXIMATIONS:
        return _APPROXIMATIONS[function](k, *operands)
    if function in _BOUNDS and is_float(operands[0].dtype):
        for bound, x in (operands, operands[::-1]):
            if isinstance(bound, Literal) and not math.isnan(bound.number):
                return operate(_BOUNDS[function], bound, x)
    return operate(function, *operands)


def exp(k: Builder, x: Expr) -> Expr:
    """A result that is subnormal is made 2^25 times too large, and then scaled down.

    At the lower clamp the power is exactly 0, so a masked score costs no slow underflow.
    """
    is_tiny = k.let(operate("less", x, -64.0))
    bias, scale = (
        k.let(operate("select", is_tiny, *(Literal(x.dtype, x.lanes, each) for each in pair)))
        for pair in ((_ROUNDER + 25, _ROUNDER), (2.0**-25, 1.0))
    )
    return _raised(k, clamp(k, x, -104.7, 88.9), bias) * scale


def decay(k: Builder, x: Expr) -> Expr:
    """`exp` of what is not positive. Nothing overflows, so every power can be made too large."""
    return _raised(k, k.let(operate("greater_of", -104.7, x)), _ROUNDER + 25, 2.0**-25)


def _raised(k: Builder, x: Expr, rounder: Expr | float, scale: float = 1) -> Expr:
    """With x = n ln 2 + r, e^x is 2^(n-1) * 2 e^r.

    Halving the power keeps its exponent finite for n = 128, so that overflow comes from the
    product alone.
    """
    rounded = k.let(fma(x, 1 / math.log(2), rounder))
    n = k.let(rounded - rounder)
    r = k.let(fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x)))
    return polynomial(k, r, [2 * scale * each for each in _EXP]) * power_of_two(rounded)


def tanh(k: Builder, x: Expr) -> Expr:
    return _saturating_ratio(k, x, 10.0, *_TANH)


def erf(k: Builder, x: Expr) -> Expr:
    return _saturating_ratio(k, x, 4.3, *_ERF)


def normal_cdf(k: Builder, x: Expr) -> Expr:
    """Unlike 1 + erf, it keeps its relative precision far below zero."""
    size = k.let(operate("lesser_of", 14.0, operate("abs", x)))
    tail = k.let(_raised(k, clamp(k, polynomial(k, size, _TAIL), -87.3, 0), _ROUNDER))
    return operate("select", operate("less", x, 0), tail, operate("sub", 1, tail))


def _wave(function: str, k: Builder, x: Expr) -> Expr:
    """With x = n pi + r, the sine is that of r, negated if n is odd. Far out, libm serves."""
    rounder, shift = 1.5 * 2**23, 0.5 if function == "cos" else 0.0
    x = k.let(x)
    rounded = k.let(fma(x, 1 / math.pi, shift) + rounder)
    n, r = k.let(rounded - rounder - shift), x
    for part in _PI:
        r = k.let(fma(n, -part, r))
    square = k.let(r * r)
    near = r * fma(square, polynomial(k, square, _SINE), 1)
    sign = operate("shift_left", operate("to_bits", rounded), 31)
    result = operate("from_bits", operate("bit_xor", operate("to_bits", near), sign))
    return or_by_libm(k, result, operate("less", operate("abs", x), _FARTHEST_ANGLE), function, x)


def or_by_libm(k: Builder, usual: Expr, is_usual: Expr, function: str, *operands: Expr) -> Expr:
    result, is_usual = k.variable(usual), k.let(is_usual)
    with k.when(any_lane(operate("not", is_usual))):
        k.assign(result, operate("select", is_usual, result, operate(function, *operands)))
    return result


def _saturating_ratio(
    k: Builder, x: Expr, limit: float, above: Sequence[float], below: Sequence[float]
) -> Expr:
    """x P(x^2) / Q(x^2). From the limit on that is past 1, so the ends are exactly 1 and -1."""
    square = k.let(operate("lesser_of", limit * limit, x * x))
    ratio = k.rough_quotient(x * polynomial(k, square, above), polynomial(k, square, below))
    return clamp(k, ratio, -1, 1)


def clamp(k: Builder, x: Expr, low: float, high: float) -> Expr:
    return k.let(operate("lesser_of", high, operate("greater_of", low, x)))


def polynomial(k: Builder, x: Expr, coefficients: Sequence[float]) -> Expr:
    """Pairs of terms, then Horner's rule in x^2: latency is what limits these functions."""
    square = k.remember(("square", x), lambda: x * x)
    pairs = [
        fma(x, pair[1], pair[0]) if len(pair) == 2 else Literal(x.dtype, x.lanes, pair[0])
        for pair in (coefficients[at : at + 2] for at in range(0, len(coefficients), 2))
    ]
    total = pairs.pop()
    while pairs:
        total = k.let(fma(square, total, pairs.pop()))
    return total


_APPROXIMATIONS: dict[str, Callable[..., Expr]] = {
    "exp": exp,
    "tanh": tanh,
    "erf": erf,
    "normal_cdf": normal_cdf,
    **{name: partial(_wave, name) for name in ("sin", "cos")},
}
_BOUNDS = {"max": "greater_of", "min": "lesser_of"}
