"""PyTorch's symbolic sizes as ours."""

from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch

from tensorkiln import ops
from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.conventions import conform
from tensorkiln.frontends.pytorch import numbers
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim

Size = int | torch.SymInt


class Sizes:
    def __init__(self, scope: Scope, known: dict[sympy.Symbol, Any] | None = None) -> None:
        self.scope, self.known = scope, dict(known or {})
        self._found: dict[sympy.Basic, Dim] = {}

    def of(self, size: Size) -> Dim | None:
        """`None` if it has a symbol that is not known yet."""
        return size if isinstance(size, int) else self.of_formula(size.node.expr)

    def of_formula(self, formula: sympy.Basic) -> Dim | None:
        if formula not in self._found and formula.free_symbols <= self.known.keys():
            number = numbers.evaluate(self.scope, formula, dict(self.known))
            self._found[formula] = numbers.as_size(self.scope, number)
        return self._found.get(formula)

    def learn(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        """From sizes of PyTorch's and what they are. A symbol may hide in a size such as 2n + 1."""
        formulas = [(x.node.expr, ours) for x, ours in pairs if isinstance(x, torch.SymInt)]
        for formula, ours in sorted(
            formulas, key=lambda pair: len(pair[0].free_symbols) + len(pair[0].args)
        ):
            if len(unknown := formula.free_symbols - self.known.keys()) == 1:
                rest, varying = formula.as_independent(symbol := unknown.pop(), as_Add=True)
                factor, bare = varying.as_coeff_Mul()
                if bare == symbol and factor.is_Integer and factor > 0:
                    self.known[symbol] = (ours - self.of_formula(rest)) // int(factor)

    def conformed(self, x: Value, expected: Sequence[Size]) -> Value:
        """The tensor, with the shape that PyTorch traced for it and in PyTorch's spelling."""
        if x.rank != len(expected):
            x = ops.reshape(x, self._with_ones(x, expected))
        self.learn(zip(expected, x.shape))
        for axis, size in enumerate(map(self.of, expected)):
            if size is not None and size != x.shape[axis]:
                problem = f"axis {axis} has {x.shape[axis]} elements, but was traced with {size}"
                x = conform(x, axis, size, problem)
        return x

    def _with_ones(self, x: Value, expected: Sequence[Size]) -> list[Dim]:
        ours, wanted = [n for n in x.shape if n != 1], [self.of(n) != 1 for n in expected]
        if len(ours) != sum(wanted):
            raise UnsupportedError(f"it gives {list(x.shape)}, and PyTorch {list(expected)}.")
        return [ours.pop(0) if is_own else 1 for is_own in wanted]

    def require(self, formula: sympy.Basic, problem: str) -> None:
        if (holds := self.of_formula(formula)) is not None:
            numbers.check(self.scope, Condition.equal(holds, 1), problem)
