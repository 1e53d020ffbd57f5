"""The sizes that a Resize asks for.

A float32 scale stands for the simplest fraction that rounds to it: 0.7 is 7/10, and 0.33333334 is
a third. Taken literally, the first would make 6 of 10, and the second would miss every third pixel.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64, INT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import with_length
from tensorkiln.frontends.formula import Term, call, joined, number, positions, where
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim

_LARGEST_DENOMINATOR = 4096


@dataclass(frozen=True)
class Target:
    """The scale is `above / below`, two float64 numbers that are whole wherever they can be."""

    axis: int
    size: Dim
    above: Term
    below: Term
    times: int | None = None
    """The scale, if it is known to be a whole number."""
    is_rounded: bool = False
    """Whether the size may be less than the scale asks for."""


def targets(
    x: Value, axes: list[int], scales: Value | None, sizes: Value | None, policy: str, scope: Scope
) -> list[Target]:
    """An empty tensor counts as absent. One that may be empty gives way to one that is not."""
    given = [each for each in (scales, sizes) if each is not None and each.type.size != 0]
    if len(given) == 2 and given[0].type.is_static != given[1].type.is_static:
        spare, chosen = sorted(given, key=lambda each: each.type.is_static)
        scope.settle(with_length(spare, 0, "what is not used of the scales and the sizes"))
        given = [chosen]
    require(len(given) == 1, f"it needs {len(axes)} scales or sizes")
    (numbers,) = scope.settle(with_length(given[0], len(axes), "the scales or sizes"))
    if given[0] is sizes and policy == "stretch":
        return [_to_size(x, *each) for each in zip(axes, scope.sizes(numbers, "the sizes"))]
    if given[0] is sizes:
        return _in_proportion(x, axes, numbers, policy, scope)
    if ops.is_known(numbers):
        return [_by_scale(x, *each) for each in zip(axes, ops.contents(numbers).tolist())]
    return _by_run_time_scales(x, axes, numbers, scope)


def _simplest_fraction(scale: float) -> Fraction:
    """The scale itself, if no small denominator gives it."""
    below = np.arange(1, _LARGEST_DENOMINATOR + 1)
    above = np.round(scale * below)
    found = np.flatnonzero((above / below).astype(FLOAT32) == scale)
    return Fraction(int(above[found[0]]), int(below[found[0]])) if found.size else Fraction(scale)


def _to_size(x: Value, axis: int, size: Dim) -> Target:
    length = x.shape[axis]
    times = 1 if size == length else size // length
    whole = times if isinstance(times, int) and times > 0 and times * length == size else None
    return Target(axis, size, number(size, FLOAT64), number(length, FLOAT64), whole)


def _by_scale(x: Value, axis: int, scale: float) -> Target:
    require(0 < scale < float("inf"), f"the scale of axis {axis} is {scale}")
    above, below = _simplest_fraction(scale).as_integer_ratio()
    size, rest = x.shape[axis] * above // below, x.shape[axis] * above % below
    ratio = number(float(above), FLOAT64), number(float(below), FLOAT64)
    return Target(axis, size, *ratio, above if below == 1 else None, is_rounded=rest != 0)


def _by_run_time_scales(x: Value, axes: list[int], scales: Value, scope: Scope) -> list[Target]:
    ratios = [_run_time_fraction(_item(Term(scales), at)) for at in range(len(axes))]
    exact = [above * x.shape[axis] / below for axis, (above, below) in zip(axes, ratios)]
    rounded = call("floor", joined([each.reshape(1) for each in exact], 0)).to(INT64)
    sizes = scope.sizes(rounded.value, "the sizes")
    return [Target(at, n, *ratio, is_rounded=True) for at, n, ratio in zip(axes, sizes, ratios)]


def _run_time_fraction(scale: Term) -> tuple[Term, Term]:
    """`_simplest_fraction`, when the model runs."""
    given, tried = scale.to(FLOAT64), positions(_LARGEST_DENOMINATOR, 0, FLOAT64) + 1
    fits = (call("round", given * tried) / tried).to(FLOAT32).equals(scale.to(FLOAT32))
    least = where(fits, tried, np.inf).reduce("min", 0).reshape()
    is_found = least < np.inf
    return where(is_found, call("round", given * least), given), where(is_found, least, 1)


def _in_proportion(
    x: Value, axes: list[int], sizes: Value, policy: str, scope: Scope
) -> list[Target]:
    require(policy in ("not_larger", "not_smaller"), f"there is no policy {policy!r}")
    lengths = Term(ops.dims(x.shape[axis] for axis in axes)).to(FLOAT64)
    extreme = "min" if policy == "not_larger" else "max"
    exact = (Term(sizes).to(FLOAT64) / lengths).reduce(extreme, 0) * lengths
    rounded = scope.sizes(call("floor", exact + 0.5).to(INT64).value, "the sizes")
    return [
        Target(axis, rounded[at], _item(exact, at), _item(lengths, at))
        for at, axis in enumerate(axes)
    ]


def _item(numbers: Term, at: int) -> Term:
    return numbers.part(0, at).reshape()
