"""Sizes and indices as C expressions of type int64_t."""

from collections.abc import Callable
from functools import reduce

from tensorkiln.cpu.emit.helpers import Helpers
from tensorkiln.symbolic import Atom, Dim, Symbol, provably_le, render


class IndexWriter:
    def __init__(self, helpers: Helpers, name: Callable[[Symbol], str]) -> None:
        self._helpers, self._name = helpers, name

    def __call__(self, dim: Dim) -> str:
        return render(dim, self._atom)

    def _atom(self, atom: Atom) -> str:
        """C's own division serves where it cannot trap and rounds the same way."""
        if isinstance(atom, Symbol):
            return self._name(atom)
        function: str = atom.function
        parts = [self(argument) for argument in atom.arguments]
        if function in ("div", "mod") and all(provably_le(0, each) for each in atom.arguments):
            if provably_le(1, atom.arguments[1]):
                a, b = (f"({part})" if " " in part else part for part in parts)
                return f"({a} {'/' if function == 'div' else '%'} {b})"
            function = "quotient" if function == "div" else "remainder"
        helper = self._helpers.on_indices(function)
        return reduce(lambda a, b: f"{helper}({a}, {b})", parts)
