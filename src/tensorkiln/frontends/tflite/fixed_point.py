"""Functions of fixed-point numbers, step for step as the references.

Numbers are int32 values that hold `bits` bits. `whole` of those, besides the sign, lie before the
point. A result has none there.
"""

import math
from dataclasses import dataclass
from functools import partial, reduce

from tensorkiln.frontends.formula import Term, call, where
from tensorkiln.graph import Value
from tensorkiln.ops import compute

_ROOT_OF_HALF, _FOURTH_ROOT_OF_HALF = (round(0.5**power * 2**31) for power in (0.5, 0.25))


def shifted(x: Value, places: int) -> Value:
    """Divided by 2^places, and rounded."""
    return compute("shift_rounding", x, places)


@dataclass(frozen=True)
class FixedPoint:
    bits: int = 32

    @property
    def _most(self) -> int:
        return (1 << self.bits - 1) - 1

    def times(self, a: Value, b: Value | int) -> Value:
        if self.bits == 32:
            return compute("mul_high", a, b)
        return compute("shift_right", compute("add", compute("mul", a, b), 1 << 14), 15)

    def doubled(self, x: Value, times: int) -> Value:
        """It saturates."""
        limit = self._most >> times
        inside = compute("shift_left", compute("max", x, -limit - 1), times)
        return compute("select", compute("less", limit, x), self._most, inside)

    def exp(self, x: Value, whole: int) -> Value:
        """For x up to 0: a series for the last quarter, then a factor for each bit of the rest."""
        point = self.bits - 1 - whole
        quarter = 1 << point - 2
        small = compute("sub", compute("bit_and", x, quarter - 1), quarter)
        result, rest = self._exp_near_zero(self.doubled(small, whole)), compute("sub", small, x)
        for power in range(-2, min(whole, 5)):
            is_clear = compute("equal", compute("bit_and", rest, 1 << point + power), 0)
            result = compute(
                "select",
                is_clear,
                result,
                self.times(result, self._number(math.exp(-(2.0**power)))),
            )
        if whole > 5:
            result = compute("select", compute("less", x, -32 << point), 0, result)
        return compute("select", compute("equal", x, 0), self._most, result)

    def reciprocal_of_one_plus(self, x: Value) -> Value:
        return self.doubled(self._newton(x), 1)

    def reciprocal(self, x: Value) -> tuple[Value, Value]:
        """Of a positive number whose leading bit is taken for 1, and how many zeros lead it."""
        headroom = compute("leading_zeros", x)
        fraction = compute("bit_and", compute("shift_left", x, headroom), 2**31 - 1)
        return self.reciprocal_of_one_plus(fraction), headroom

    def logistic(self, x: Value, whole: int) -> Value:
        above = self.reciprocal_of_one_plus(self.exp(compute("neg", compute("abs", x)), whole))
        result = compute("select", compute("less", 0, x), above, compute("sub", self._most, above))
        return compute("select", compute("equal", x, 0), self._number(0.5), result)

    def tanh(self, x: Value, whole: int) -> Value:
        ratio = self._newton(self.exp(compute("neg", compute("abs", x)), whole + 1))
        return compute(
            "mul", self.doubled(compute("sub", ratio, self._number(0.25)), 2), compute("sign", x)
        )

    def _number(self, real: float) -> int:
        """Narrow constants come from the wide ones, by a second rounding."""
        wide = round(real * 2**31)
        return int(math.copysign((abs(wide) + (1 << 32 - self.bits >> 1)) >> 32 - self.bits, wide))

    def _exp_near_zero(self, a: Value) -> Value:
        """Four terms of Taylor's series around -1/8."""
        x, centre = compute("add", a, self._number(1 / 8)), self._number(math.exp(-1 / 8))
        square = self.times(x, x)
        higher = compute("add", shifted(self.times(square, square), 2), self.times(square, x))
        rest = shifted(compute("add", self.times(higher, self._number(1 / 3)), square), 1)
        total = compute("add", self.times(compute("add", x, rest), centre), centre)
        return total if self.bits == 32 else compute("min", total, self._most)

    def _newton(self, a: Value) -> Value:
        """2 / (1 + a), with two bits before the point."""
        half = compute("add", compute("shift_right", a, 1), self._number(0.5))
        x = compute("add", self.times(half, self._number(-8 / 17)), self._number(12 / 17))
        for _ in range(3):
            error = compute("sub", self._number(0.25), self.times(half, x))
            x = compute("add", x, self.doubled(self.times(x, error), 2))
        return x


def _times(first: Term, *others: Term | int) -> Term:
    return reduce(partial(call, "mul_high"), others, first)


def _doubled(x: Term, times: int) -> Term:
    return Term(FixedPoint().doubled(x.value, times))


def inverse_root(x: Value) -> tuple[Term, Term]:
    """Of a whole number, by Newton's method: a multiplier, and the places to shift right after."""
    pairs = (call("leading_zeros", call("max", x, 2)) - 1) / 2 - 1
    moved = where(pairs < 0, Term(x) / 4, call("shift_left", x, call("max", pairs, 0) * 2))
    half = call("shift_rounding", call("shift_right", moved, 1), 1)
    root = half * 0 + 2**28
    for _ in range(5):
        cube = _doubled(_times(root, root, root), 6)
        root = _doubled(_times(root, 3 << 27) - _times(half, cube), 3)
    multiplier = call("shift_left", _times(root, _ROOT_OF_HALF), call("max", pairs - 11, 0))
    is_small = Term(x) <= 1
    return where(is_small, 2**31 - 1, multiplier), where(is_small, 0, call("max", 11 - pairs, 0))


def logarithm(x: Value) -> Value:
    """From 1 or more with 12 bits before the point, to 5 bits before it. A ratio of polynomials."""
    above = call("leading_zeros", x)
    below = call("leading_zeros", _times(Term(x), _ROOT_OF_HALF)) - 1
    first = _doubled(_times(call("shift_left", x, above - 1), _ROOT_OF_HALF), 1)
    is_lost = below >= above
    r = call("min", first, where(is_lost, 2**31 - 1, call("shift_left", x, below)))
    power = call("max", (12 - above) * 2**25 + 2**23, (12 - below) * 2**25 - 2**23)
    q = (r - _FOURTH_ROOT_OF_HALF) * 2
    p = call("shift_right", r, 1) + (_FOURTH_ROOT_OF_HALF + 1) // 2
    square = _times(q, q)
    numerator = _times(q, r) + _times(q, square, 117049297)
    rest = _times(p, q + 1057819769 + _times(square, 127690142)) + _times(q, 638450708)
    ratio = _times(
        call("shift_rounding", numerator, 6), Term(FixedPoint().reciprocal_of_one_plus(rest.value))
    )
    return _doubled(_times(power, round(math.log(2) * 2**31)) + ratio, 1).value
