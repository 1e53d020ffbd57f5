"""Facts about sizes that a model relies on and that could not be proved at import."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tensorkiln.errors import without_inner_names
from tensorkiln.symbolic.arithmetic import minimum, substitute
from tensorkiln.symbolic.bounds import provably_equal, provably_le
from tensorkiln.symbolic.polynomial import Dim, Symbol, symbols_in


@dataclass(frozen=True)
class Condition:
    """Holds if the two sides of any one of the equations are equal."""

    equations: tuple[tuple[Dim, Dim], ...]
    reason: str = field(default="", compare=False)
    """What is wrong where it does not hold."""

    @staticmethod
    def equal(a: Dim, b: Dim) -> Condition:
        return Condition(((a, b),))

    @staticmethod
    def at_most(a: Dim, b: Dim) -> Condition:
        return Condition.equal(minimum(a, b), a)

    def __or__(self, other: Condition) -> Condition:
        return Condition(self.equations + other.equations)

    def otherwise(self, reason: str) -> Condition:
        return replace(self, reason=without_inner_names(reason))

    def substitute(self, values: Mapping[Symbol, Dim]) -> Condition:
        equations = tuple((substitute(a, values), substitute(b, values)) for a, b in self.equations)
        return replace(self, equations=equations)

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_in(*(side for equation in self.equations for side in equation))

    def decide(self) -> bool | None:
        """`None` where it depends on the symbols."""
        if any(provably_equal(a, b) for a, b in self.equations):
            return True
        if all(provably_le(a + 1, b) or provably_le(b + 1, a) for a, b in self.equations):
            return False
        return None

    def __str__(self) -> str:
        return " or ".join(f"{a} == {b}" for a, b in self.equations)
