"""Sizes and indices as C expressions of type int64_t."""

from collections.abc import Callable
from functools import reduce

from tensorkiln.emit.text import inline_function
from tensorkiln.symbolic import Atom, Dim, Function, Symbol, provably_le, render

_MOST_INLINE = 4
_ON_INDICES = {
    "div": "b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0))",
    "mod": "b == 0 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0)",
    "quotient": "b == 0 ? 0 : a / b",
    "remainder": "b == 0 ? 0 : a % b",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "broadcast": "a == 1 ? b : a",
}


class IndexFunctions:
    """The inline functions that sizes and indices need, written out only when one is used."""

    def __init__(self, are_forced: bool = False) -> None:
        self._are_forced = are_forced
        self.definitions: dict[str, str] = {}

    def __call__(self, function: str) -> str:
        name, body = f"tk_{function}", _ON_INDICES[function]
        self.definitions[name] = inline_function(
            name, "int64_t", "int64_t a, int64_t b", body, self._are_forced
        )
        return name


class IndexWriter:
    def __init__(self, on_indices: Callable[[str], str], name: Callable[[Symbol], str]) -> None:
        self._on_indices, self._name = on_indices, name

    def __call__(self, dim: Dim) -> str:
        return render(dim, self.atom)

    def atom(self, atom: Atom) -> str:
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
        helper = self._on_indices(function)
        return reduce(lambda a, b: f"{helper}({a}, {b})", parts)


class SizeWriter(IndexWriter):
    """For a program's sizes, which lie in `s`. One that many inputs decide is written out once."""

    def __init__(self, on_indices: IndexFunctions, name: Callable[[Symbol], str]) -> None:
        super().__init__(on_indices, name)
        self._definitions = on_indices.definitions
        self._named: dict[Function, str] = {}

    def atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol) or len(atom.arguments) <= _MOST_INLINE:
            return super().atom(atom)
        if atom not in self._named:
            text, name = self._extending(atom), f"tk_size_{len(self._definitions)}"
            head = f"static TK_APART int64_t {name}(const int64_t *s)"
            self._definitions[name], self._named[atom] = f"{head} {{ return {text}; }}\n", name
        return f"{self._named[atom]}(s)"

    def _extending(self, atom: Function) -> str:
        """From the last that was named, if this only has more arguments."""
        last = next(reversed(self._named), None)
        if not (last and last.function == atom.function and {*last.arguments} < {*atom.arguments}):
            return super().atom(atom)
        known, helper = {*last.arguments}, self._on_indices(atom.function)
        more = (self(each) for each in atom.arguments if each not in known)
        return reduce(lambda a, b: f"{helper}({a}, {b})", more, self.atom(last))
