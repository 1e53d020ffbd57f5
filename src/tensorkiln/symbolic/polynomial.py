"""The normal form: a sum of integer multiples of products of atoms.

A constant is always a plain `int`. `==` compares structure; to decide something, see `bounds`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

FunctionName: TypeAlias = Literal["div", "mod", "min", "max", "broadcast"]


@dataclass(frozen=True)
class Symbol:
    """An unknown integer within inclusive bounds. `None` is no bound."""

    name: str
    low: Dim | None = 0
    high: Dim | None = None

    @cached_property
    def depth(self) -> int:
        return 1 + _depth(bound for bound in (self.low, self.high) if bound is not None)

    @cached_property
    def _hash(self) -> int:
        return hash((self.name, self.low, self.high))

    def __hash__(self) -> int:
        return self._hash

    def nearest(self, number: int) -> int:
        """The value within its numeric bounds that is closest to `number`."""
        number = max(number, self.low) if isinstance(self.low, int) else number
        return min(number, self.high) if isinstance(self.high, int) else number

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Function:
    """An operation that polynomials cannot express, and that `arithmetic` could not remove."""

    function: FunctionName
    arguments: tuple[Dim, ...]

    @cached_property
    def depth(self) -> int:
        return 1 + _depth(self.arguments)

    @cached_property
    def _text(self) -> str:
        if operator := {"div": " // ", "mod": " % "}.get(self.function):
            parts = (f"({part})" if " " in str(part) else str(part) for part in self.arguments)
            return f"({operator.join(parts)})"
        return f"{self.function}({', '.join(map(str, self.arguments))})"

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_in(*self.arguments)

    @cached_property
    def _hash(self) -> int:
        return hash((self.function, self.arguments))

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return self._text


Atom: TypeAlias = Symbol | Function
Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]


class Polynomial:
    """Terms are sorted, highest degree first. Make one with `symbol` and the operators."""

    __slots__ = ("_hash", "symbols", "terms")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)
        self.symbols: frozenset[Symbol] = frozenset().union(*map(_symbols_of, self.atoms()))

    def atoms(self) -> list[Atom]:
        return [atom for monomial, _ in self.terms for atom in monomial]

    @property
    def atom(self) -> Atom | None:
        """The atom that this is nothing more than, if any."""
        match self.terms:
            case [([atom], 1)]:
                return atom
        return None

    def __add__(self, other: Dim) -> Dim:
        return _sum(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other)[0]

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return _divide(self, other)[1]

    def __rmod__(self, other: Dim) -> Dim:
        return _divide(other, self)[1]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Polynomial) and self.terms == other.terms)

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of {self} is not known; use provably_equal or provably_le")

    def __repr__(self) -> str:
        return render(self, str)


Dim: TypeAlias = int | Polynomial


def symbol(name: str, low: Dim | None = 0, high: Dim | None = None) -> Polynomial:
    return from_atom(Symbol(name, low, high))


def as_symbol(dim: Dim) -> Symbol | None:
    atom = dim.atom if isinstance(dim, Polynomial) else None
    return atom if isinstance(atom, Symbol) else None


@lru_cache(maxsize=16384)
def from_atom(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


def from_terms(terms: Iterable[Term]) -> Dim:
    totals: dict[Monomial, int] = {}
    for monomial, factor in terms:
        totals[monomial] = totals.get(monomial, 0) + factor
    kept = [term for term in totals.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return totals.get((), 0)
    return Polynomial(tuple(sorted(kept, key=lambda term: (-len(term[0]), *map(str, term[0])))))


@lru_cache(maxsize=16384)
def _sum(a: Polynomial, b: Dim) -> Dim:
    return a if b == 0 else from_terms((*a.terms, *terms_of(b)))


@lru_cache(maxsize=16384)
def _product(a: Polynomial, b: Dim) -> Dim:
    if not isinstance(b, Polynomial):
        return Polynomial(tuple((atoms, x * int(b)) for atoms, x in a.terms)) if b else 0
    return from_terms(
        (tuple(sorted(mine + theirs, key=str)), x * y)
        for mine, x in a.terms
        for theirs, y in b.terms
    )


def terms_of(dim: Dim) -> tuple[Term, ...]:
    if isinstance(dim, Polynomial):
        return dim.terms
    return (((), int(dim)),) if dim else ()


def symbols_in(*dims: Dim) -> frozenset[Symbol]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, Polynomial)))


def split_linear(dim: Dim, atom: Atom) -> tuple[Dim, Dim]:
    """`(slope, rest)` with `dim == slope * atom + rest`. Either may still hold the atom deeper."""
    slope: list[Term] = []
    rest: list[Term] = []
    for monomial, factor in terms_of(dim):
        if atom in monomial:
            at = monomial.index(atom)
            slope.append((monomial[:at] + monomial[at + 1 :], factor))
        else:
            rest.append((monomial, factor))
    return from_terms(slope), from_terms(rest)


def render(dim: Dim, spell: Callable[[Atom], str]) -> str:
    """Infix text that reads the same in Python and C, given a spelling for the atoms."""
    text = ""
    for monomial, factor in terms_of(dim):
        parts = [spell(atom) for atom in monomial]
        if abs(factor) != 1 or not parts:
            parts.append(str(abs(factor)))
        minus, plus = (" - ", " + ") if text else ("-", "")
        sign = minus if factor < 0 else plus
        text += sign + " * ".join(parts)
    return text or "0"


def _symbols_of(atom: Atom) -> frozenset[Symbol]:
    return frozenset([atom]) if isinstance(atom, Symbol) else atom.symbols


def _depth(dims: Iterable[Dim]) -> int:
    atoms = (atom for dim in dims if isinstance(dim, Polynomial) for atom in dim.atoms())
    return max((atom.depth for atom in atoms), default=0)


def _divide(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    from tensorkiln.symbolic.arithmetic import divide  # which is itself written in polynomials

    return divide(dividend, divisor)
