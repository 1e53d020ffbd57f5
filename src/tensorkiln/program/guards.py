"""Sizes come from the caller or from data, so their products are checked before they are used."""

from collections.abc import Iterator

from tensorkiln.program.steps import Guard
from tensorkiln.symbolic import Dim, Function, Polynomial, from_atom, interval, product

TOO_LARGE = "the sizes are too large for any machine"

LARGEST_PRODUCT = 2**53
"""A thousand such terms still add up without overflow."""


def guards(dim: Dim, done: set[tuple[Dim, ...]]) -> Iterator[Guard]:
    """Inner terms come first, so each guard can compute its own factors safely."""
    for monomial, scale in dim.terms if isinstance(dim, Polynomial) else ():
        rounded = 1 << (abs(scale) - 1).bit_length()
        factors: tuple[Dim, ...] = (rounded, *map(from_atom, monomial))
        if not monomial or factors in done:
            continue
        done.add(factors)
        for atom in monomial:
            for argument in atom.arguments if isinstance(atom, Function) else ():
                yield from guards(argument, done)
        if (
            rounded * len(monomial) > 1
            and max(map(abs, interval(product(factors)))) > LARGEST_PRODUCT
        ):
            yield Guard(factors)
