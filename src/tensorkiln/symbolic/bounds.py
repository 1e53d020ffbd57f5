"""What can be proved about dimensions. `False` means "not proved", never "disproved"."""

import math
from functools import lru_cache, reduce

from tensorkiln.symbolic.polynomial import Atom, Dim, Function, Polynomial, Symbol, split_linear

Interval = tuple[float, float]
"""Inclusive. Finite ends are ints."""

_ANYTHING = (-math.inf, math.inf)


def provably_le(a: Dim, b: Dim) -> bool:
    return _never_negative(b - a)


def provably_equal(a: Dim, b: Dim) -> bool:
    return a == b or (provably_le(a, b) and provably_le(b, a))


@lru_cache(maxsize=16384, typed=True)
def interval(dim: Dim) -> Interval:
    if isinstance(dim, int):
        return dim, dim
    terms = [
        reduce(_multiply, [interval(factor), *map(_atom_interval, monomial)])
        for monomial, factor in dim.terms
    ]
    return sum(low for low, _ in terms), sum(high for _, high in terms)


def _multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


@lru_cache(maxsize=4096)
def _atom_interval(atom: Atom) -> Interval:
    if isinstance(atom, Symbol):
        low = -math.inf if atom.low is None else interval(atom.low)[0]
        return low, math.inf if atom.high is None else interval(atom.high)[1]
    lows, highs = zip(*map(interval, atom.arguments))
    match atom.function:
        case "min":
            return min(lows), min(highs)
        case "max":
            return max(lows), max(highs)
        case "broadcast":
            return max(lows) if min(lows) > 0 else 0, max(highs)
        case "mod" if lows[1] >= 0:
            return 0, max(highs[1] - 1, 0)
        case "div" if lows[1] >= 0:
            least = max(lows[1], 1)
            low = _floor(lows[0], least if lows[0] < 0 else highs[1])
            return low, max(_floor(highs[0], least), _floor(highs[0], highs[1]))
    return _ANYTHING


def _floor(a: float, b: float) -> float:
    if math.isinf(a):
        return a
    return -(a < 0) if math.isinf(b) else a // max(b, 1)


@lru_cache(maxsize=16384)
def _never_negative(dim: Dim) -> bool:
    """Replace the deepest atom by its worst case, until intervals are enough."""
    low, high = interval(dim)
    if low >= 0 or high < 0 or not isinstance(dim, Polynomial):
        return low >= 0
    deepest = max(dim.atoms(), key=lambda atom: atom.depth)
    slope, rest = split_linear(dim, deepest)
    rising, falling = interval(slope)[0] >= 0, interval(slope)[1] <= 0
    if not (rising or falling):
        return False

    def holds_at(bound: Dim | None) -> bool:
        return bound is not None and _never_negative(slope * bound + rest)

    match deepest:
        case Symbol(_, least, most):
            return holds_at(least if rising else most)
        case Function("min" | "max" | "broadcast" as function, choices):
            one_is_enough = function == ("max" if rising else "min")
            return (any if one_is_enough else all)(map(holds_at, choices))
        case Function("div", [dividend, int(divisor)]):
            worst = dividend - (divisor - 1) * rising
            return _never_negative(slope * worst + rest * divisor + divisor - 1)
        case Function("mod", [_, divisor]) if interval(divisor)[0] >= 0:
            return holds_at(0 if rising else divisor - 1)
    return False
