"""Division, extremes and substitution, each simplified as far as bounds allow.

Division rounds down, as Python's does. What a divisor of zero gives is unspecified.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import cast, overload

from tensorkiln.symbolic.bounds import interval, provably_le
from tensorkiln.symbolic.polynomial import (
    Atom,
    Dim,
    Function,
    FunctionName,
    Polynomial,
    Symbol,
    Term,
    as_symbol,
    from_atom,
    from_terms,
    split_linear,
    symbols_in,
    terms_of,
)


@overload
def ceil_div(dividend: int, divisor: int) -> int: ...
@overload
def ceil_div(dividend: Dim, divisor: Dim) -> Dim: ...
def ceil_div(dividend: Dim, divisor: Dim) -> Dim:
    return (dividend + divisor - 1) // divisor


@overload
def round_up(size: int, unit: int) -> int: ...
@overload
def round_up(size: Dim, unit: Dim) -> Dim: ...
def round_up(size: Dim, unit: Dim) -> Dim:
    return ceil_div(size, unit) * unit


def even_part(total: int, most: int) -> int:
    """The length of the fewest parts of at most `most` that are as equal as they can be."""
    return ceil_div(total, ceil_div(total, most))


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims, provably_le)


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims, lambda a, b: provably_le(b, a))


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def one_if_above(dim: Dim, limit: Dim) -> Dim:
    """A truth value as 1 or 0, by which a formula for a size can choose."""
    return clamp(dim - limit, 0, 1)


def one_if_equal(a: Dim, b: Dim) -> Dim:
    return clamp(1 - maximum(a - b, b - a), 0, 1)


def broadcast_size(*sizes: Dim) -> Dim:
    """The size that is not 1, among sizes that are each either that or 1."""
    parts = dict.fromkeys(part for size in sizes for part in _arguments("broadcast", size))
    if len(parts) > 1 and all(map(as_symbol, parts)):
        return _applied("broadcast", *sorted(parts, key=str))
    return _extreme("broadcast", tuple(parts), _outlasts_broadcasting)


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """A function of symbols that have values may be given one of its own."""
    if isinstance(dim, int) or not any(each in values for each in dim.symbols):
        return dim

    def replace(atom: Atom) -> Dim:
        given = cast("Mapping[Atom, Dim]", values)
        if isinstance(atom, Symbol) or atom in given:
            return given.get(atom, from_atom(atom))
        return _FUNCTIONS[atom.function](*(substitute(part, values) for part in atom.arguments))

    return sum(math.prod(map(replace, monomial), start=factor) for monomial, factor in dim.terms)


def typical(dim: Dim, example: int = 512) -> int:
    """For choices that concern only speed: the value if each symbol is near `example`."""
    value = substitute(dim, {each: each.nearest(example) for each in symbols_in(dim)})
    assert isinstance(value, int)
    return max(value, 1)


def upper_bound(dim: Dim) -> float:
    """That of `interval`, or less where a quotient is multiplied by its divisor again."""
    for atom in dim.atoms() if isinstance(dim, Polynomial) else ():
        if isinstance(atom, Function) and atom.function == "div":
            (dividend, divisor), (slope, rest) = atom.arguments, split_linear(dim, atom)
            times, remainder = divide(slope, divisor)
            if remainder == 0 and all(provably_le(0, x) for x in (times, dividend, divisor)):
                return min(interval(dim)[1], upper_bound(times * dividend + rest))
    return interval(dim)[1]


@lru_cache(maxsize=16384)
def divide(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """The quotient and the remainder."""
    if divisor == 0:
        return 0, 0
    if isinstance(dividend, int) and isinstance(divisor, int):
        return divmod(dividend, divisor)
    if interval(divisor)[1] < 0:
        quotient, remainder = divide(-dividend, -divisor)
        return quotient, -remainder
    whole, rest = _take_multiples(dividend, divisor)
    quotient, remainder = _divide_rest(rest, divisor)
    return whole + quotient, remainder


def _divide_rest(rest: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    if rest == 0 or _is_remainder(rest, divisor):
        return 0, rest
    low, high = interval(rest)
    if isinstance(divisor, int) and high - low < divisor and low // divisor == high // divisor:
        return int(low // divisor), rest - int(low // divisor) * divisor
    if interval(divisor)[0] < 0:
        return _applied("div", rest, divisor), _applied("mod", rest, divisor)
    for factor in _common_factors(rest, divisor):
        coarse, fine = _take_multiples(rest, factor)
        if fine == 0 or _is_remainder(fine, factor):
            quotient, remainder = divide(coarse, divisor // factor)
            return quotient, remainder * factor + fine
    match rest.atom if isinstance(rest, Polynomial) else None:
        case Function("div", [inner, first]) if interval(first)[0] >= 0:
            return inner // (first * divisor), _applied("mod", rest, divisor)
        case Function("mod", [inner, period]) if interval(period)[0] >= 0 and period % divisor == 0:
            return inner // divisor % (period // divisor), inner % divisor
    return _applied("div", rest, divisor), _applied("mod", rest, divisor)


def _is_remainder(dim: Dim, divisor: Dim) -> bool:
    return provably_le(0, dim) and provably_le(dim, divisor - 1)


def _take_multiples(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """`(whole, rest)` with `dividend == whole * divisor + rest` and no more terms than before."""
    whole: Dim = 0
    rest = dividend
    lead, *others = terms_of(divisor)
    while parts := [part for term in terms_of(rest) if (part := _term_quotient(term, lead))]:
        step = from_terms(parts[:1] if others else parts)
        smaller = rest - step * divisor
        if len(terms_of(smaller)) >= len(terms_of(rest)):
            break
        whole, rest = whole + step, smaller
    return whole, rest


def _term_quotient(term: Term, divisor: Term) -> Term | None:
    atoms, needed = Counter(term[0]), Counter(divisor[0])
    if term[1] % divisor[1] or not needed <= atoms:
        return None
    return tuple((atoms - needed).elements()), term[1] // divisor[1]


def _common_factors(dividend: Dim, divisor: Dim) -> Iterator[Dim]:
    """Proper factors, never negative, that a one-term divisor shares with a term."""
    (atoms, scale), *others = terms_of(divisor)
    if others:
        return
    for monomial, factor in terms_of(dividend):
        shared = tuple((Counter(monomial) & Counter(atoms)).elements())
        common = from_terms([(shared, math.gcd(factor, scale))])
        if common not in (1, divisor) and interval(common)[0] >= 0:
            yield common


def _outlasts_broadcasting(size: Dim, other: Dim) -> bool:
    if other == 1 or size == other:
        return True
    if isinstance(size, int):
        return size != 1
    # A length cut to a limit is 1 only where the length is.
    match other.atom if isinstance(other, Polynomial) else None:
        case Function("min", parts):
            return all(part == size or interval(part)[0] > 1 for part in parts)
    return False


@lru_cache(maxsize=16384)
def _extreme(
    function: FunctionName, dims: tuple[Dim, ...], beats: Callable[[Dim, Dim], bool]
) -> Dim:
    kept: list[Dim] = []
    for candidate in (part for dim in dims for part in _arguments(function, dim)):
        if not any(beats(rival, candidate) for rival in kept):
            kept = [rival for rival in kept if not beats(candidate, rival)] + [candidate]
    return kept[0] if len(kept) == 1 else _applied(function, *sorted(kept, key=str))


def _arguments(function: FunctionName, dim: Dim) -> tuple[Dim, ...]:
    atom = dim.atom if isinstance(dim, Polynomial) else None
    return atom.arguments if isinstance(atom, Function) and atom.function == function else (dim,)


def _applied(function: FunctionName, *arguments: Dim) -> Dim:
    return from_atom(Function(function, arguments))


_FUNCTIONS: dict[FunctionName, Callable[..., Dim]] = {
    "div": lambda a, b: divide(a, b)[0],
    "mod": lambda a, b: divide(a, b)[1],
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast_size,
}
