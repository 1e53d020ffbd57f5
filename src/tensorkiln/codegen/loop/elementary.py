"""The logarithm, the arc tangent and what follows from them, for targets with vectors.

Each is a series on a small interval, as long as the type's precision asks for, so one text serves
float32 and float64. Results are within three units in the last place, and logarithms within one.
A target without vectors is better off with libm.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from itertools import count, takewhile

import numpy as np

from tensorkiln.base.dtypes import FLOAT32, FLOAT64, DType
from tensorkiln.codegen.loop import maths
from tensorkiln.codegen.loop.builder import Builder
from tensorkiln.codegen.loop.expressions import Expr, Literal, Operation, cast, fma, operate, splat
from tensorkiln.codegen.loop.maths import clamp, or_by_libm, polynomial

_EIGHTH = math.tan(math.pi / 8)
_BITS_FOR_A_POWER = 38
"""So many that a power which float32 can hold comes out exactly."""


def compute(k: Builder, function: str, *operands: Expr) -> Expr:
    if own := _BY_TYPE.get(operands[0].dtype, {}).get(function):
        lanes = max(x.lanes for x in operands)
        return own(k, *(k.let(splat(x, lanes)) for x in operands))
    return maths.compute(k, function, *operands)


def _log(k: Builder, x: Expr, precision: int | None = None) -> Expr:
    """With x = 2^n (1 + f) and s = f / (2 + f), it is n ln 2 + 2 atanh s."""
    n, fraction = _apart(k, x)
    f = k.let(fraction - 1)
    s, half_square = k.let(f / (f + 2)), k.let(f * f * 0.5)
    square, (high, low) = k.let(s * s), _ln2(x.dtype)
    terms = _series(lambda at: 2 / (2 * at + 3), 0.0295, (precision or _precision(x.dtype)) - 5)
    small = fma(s, fma(square, polynomial(k, square, terms), half_square), n * low)
    usual = operate(
        "select", operate("less", x, math.inf), fma(n, high, f - (half_square - small)), x
    )
    edge = _either(operate("equal", x, 0), -math.inf, math.nan, x)
    return operate("select", operate("less", 0, x), usual, edge)


def _apart(k: Builder, x: Expr) -> tuple[Expr, Expr]:
    """The exponent, and a fraction between the square roots of 1/2 and 2."""
    info, bits = np.finfo(x.dtype), partial(_bits, x.dtype)
    is_tiny, big = k.let(operate("less", x, float(info.tiny))), 2.0**info.nmant
    normal = operate("to_bits", x * _either(is_tiny, big, 1, x))
    moved = k.let(normal + (bits(1) - bits(0.5**0.5)))
    field = operate("bit_or", operate("shift_within", moved, info.nmant), bits(big))
    bias = big + info.maxexp - 1
    exponent = operate("from_bits", field) - _either(is_tiny, bias + info.nmant, bias, x)
    fraction = operate("bit_and", moved, (1 << info.nmant) - 1) + bits(0.5**0.5)
    return k.let(exponent), operate("from_bits", fraction)


def _log1p(k: Builder, x: Expr) -> Expr:
    """The second term makes up for the rounding of 1 + x."""
    x = k.let(x)
    whole = k.let(x + 1)
    lost = k.let((x - (whole - 1)) / whole)
    usual = _log(k, whole) + operate("select", operate("equal", lost, lost), lost, 0)
    return operate("select", operate("equal", whole, 1), x, usual)


def _reduced(k: Builder, x: Expr, precision: int | None = None) -> tuple[Expr, Expr]:
    """With x = n ln 2 + r, that n and e^r - 1."""
    rounder, (high, low) = 1.5 * 2.0 ** np.finfo(x.dtype).nmant, _ln2(x.dtype)
    n = k.let(fma(x, 1 / math.log(2), rounder) - rounder)
    r = k.let(fma(n, -low, fma(n, -high, x)))
    terms = _series(lambda at: 1 / math.factorial(at + 2), 0.347, precision or _precision(x.dtype))
    return n, k.let(fma(r * r, polynomial(k, r, terms), r))


def _two_to_the(n: Expr) -> Expr:
    """A fraction in `n` is rounded."""
    info = np.finfo(n.dtype)
    field = operate("to_bits", n + (1.5 * 2.0**info.nmant + info.maxexp - 1))
    return operate("from_bits", operate("shift_left", field, info.nmant))


def _exp(k: Builder, x: Expr, precision: int | None = None) -> Expr:
    """The power of two comes in halves, each of which is a normal number."""
    n, rest = _reduced(k, clamp(k, x, -746, 710), precision)
    return (rest + 1) * _two_to_the(fma(n, 0.5, 0.25)) * _two_to_the(fma(n, 0.5, -0.25))


def _expm1(k: Builder, x: Expr) -> Expr:
    info, x = np.finfo(x.dtype), k.let(x)
    n, rest = _reduced(k, clamp(k, x, -40, math.log(info.max) + 0.1))
    half = k.let(_two_to_the(n - 1))
    is_tiny = operate("less", operate("abs", x), float(info.eps) / 2)
    return k.let(operate("select", is_tiny, x, fma(half, rest, half - 0.5) * 2))


def _pow(k: Builder, x: Expr, y: Expr) -> Expr:
    """In float64. A negative base, and the corners that would give NaN, are left to libm."""

    def raised(base: Expr, exponent: Expr) -> Expr:
        return k.let(_exp(k, _log(k, k.let(base), _BITS_FOR_A_POWER) * exponent, _BITS_FOR_A_POWER))

    if x.lanes == 1:
        power = k.let(cast(raised(cast(x, FLOAT64), cast(y, FLOAT64)), FLOAT32))
    else:
        halves = (
            raised(*(Operation(FLOAT64, x.lanes // 2, half, (each,)) for each in (x, y)))
            for half in ("widen_low", "widen_high")
        )
        power = k.let(Operation(FLOAT32, x.lanes, "join", tuple(halves)))
    is_positive = operate("less_equal", 0, operate("to_bits", x))
    return or_by_libm(
        k, power, operate("and", is_positive, operate("equal", power, power)), "pow", x, y
    )


def _atan(k: Builder, x: Expr) -> Expr:
    """The angle is measured from the nearest multiple of 45 degrees."""
    size = k.let(operate("abs", x := k.let(x)))
    is_low, is_high = (
        k.let(operate("less", size, _EIGHTH)),
        k.let(operate("less", 1 / _EIGHTH, size)),
    )

    def by_sector(low: Expr | float, middle: Expr, high: Expr | float) -> Expr:
        return operate("select", is_low, low, operate("select", is_high, high, middle))

    t = k.let(by_sector(size, size - 1, -1) / by_sector(1, size + 1, size))
    square = k.let(t * t)
    terms = _series(lambda at: (-1) ** (at + 1) / (2 * at + 3), 0.172, _precision(x.dtype) - 2)
    start = by_sector(0, Literal(x.dtype, x.lanes, math.pi / 4), math.pi / 2)
    return _signed(start + fma(t * square, polynomial(k, square, terms), t), x)


def _atan2(k: Builder, y: Expr, x: Expr) -> Expr:
    half_turn = _either(operate("less", x, 0), math.pi, 0, x)
    angle = k.let(_atan(k, y / x) + _signed(half_turn, y))
    is_usual = operate("and", operate("equal", angle, angle), operate("less", 0, operate("abs", x)))
    return or_by_libm(k, angle, is_usual, "atan2", y, x)


def _asin(k: Builder, x: Expr) -> Expr:
    return _atan(k, x / operate("sqrt", operate("sub", 1, x) * (x + 1)))


def _acos(k: Builder, x: Expr) -> Expr:
    return _atan(k, operate("sqrt", operate("sub", 1, x) / (x + 1))) * 2


def _tan(k: Builder, x: Expr) -> Expr:
    return maths.compute(k, "sin", x) / maths.compute(k, "cos", x)


def _tanh(k: Builder, x: Expr) -> Expr:
    grown = _expm1(k, operate("lesser_of", 20, operate("abs", x)) * 2)
    return _signed(grown / (grown + 2), x)


def _sinh(k: Builder, x: Expr) -> Expr:
    grown = _expm1(k, operate("abs", x))
    return _below(k, 88, _signed((grown + grown / (grown + 1)) * 0.5, x), "sinh", x)


def _cosh(k: Builder, x: Expr) -> Expr:
    power = k.let(_expm1(k, operate("abs", x)) + 1)
    return _below(k, 88, (power + operate("div", 1, power)) * 0.5, "cosh", x)


def _asinh(k: Builder, x: Expr) -> Expr:
    excess = operate("abs", x) + x * x / (operate("sqrt", fma(x, x, 1)) + 1)
    return _below(k, 1e18, _signed(_log1p(k, excess), x), "asinh", x)


def _acosh(k: Builder, x: Expr) -> Expr:
    excess = fma(operate("sqrt", x - 1), operate("sqrt", x + 1), x - 1)
    return _below(k, 1e18, _log1p(k, excess), "acosh", x)


def _atanh(k: Builder, x: Expr) -> Expr:
    size = k.let(operate("abs", x))
    return _signed(_log1p(k, size * 2 / operate("sub", 1, size)) * 0.5, x)


def _below(k: Builder, limit: float, usual: Expr, function: str, x: Expr) -> Expr:
    return or_by_libm(k, usual, operate("less", operate("abs", x), limit), function, x)


def _signed(size: Expr, like: Expr) -> Expr:
    sign = operate("bit_and", operate("to_bits", like), _bits(like.dtype, -0.0))
    return operate("from_bits", operate("bit_or", operate("to_bits", size), sign))


def _either(condition: Expr, then: float, otherwise: float, like: Expr) -> Expr:
    return operate("select", condition, then, Literal(like.dtype, like.lanes, otherwise))


def _series(coefficient: Callable[[int], float], largest: float, precision: int) -> list[float]:
    """The coefficients of the terms that count, for arguments up to `largest`."""
    counts = takewhile(lambda at: abs(coefficient(at)) * largest**at > 2.0**-precision, count())
    return list(map(coefficient, counts))


def _precision(dtype: DType) -> int:
    return int(np.finfo(dtype).nmant) + 2


def _ln2(dtype: DType) -> tuple[float, float]:
    """In two parts. The first has so few bits that its multiples are exact."""
    unit = 2.0 ** -(np.finfo(dtype).nmant * 2 // 3)
    high = math.log(2) // unit * unit
    return high, float(Decimal(2).ln() - Decimal(high))


def _bits(dtype: DType, number: float) -> int:
    return int(np.array(number, dtype).view(f"i{dtype.itemsize}"))


def _named(*functions: Callable[..., Expr]) -> dict[str, Callable[..., Expr]]:
    return {each.__name__.removeprefix("_"): each for each in functions}


_FOR_BOTH = _named(_log, _log1p, _expm1, _atan, _atan2, _asin, _acos)
_FOR_BOTH |= _named(_sinh, _cosh, _asinh, _acosh, _atanh)
_BY_TYPE: dict[DType, dict[str, Callable[..., Expr]]] = {
    FLOAT32: _FOR_BOTH | _named(_pow, _tan),
    FLOAT64: _FOR_BOTH | _named(_exp, _tanh),
}
