"""Between an index for each axis and a row-major offset."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeAlias

from tensorkiln.symbolic.polynomial import Dim, Function, Polynomial, split_linear

LARGEST_SIZE = 2**48
"""No machine holds more, and exporters write larger numbers only to mean "the end"."""

Shape: TypeAlias = tuple[Dim, ...]
Index: TypeAlias = tuple[Dim, ...]


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims, start=1)


def flatten(index: Index, shape: Shape) -> Dim:
    offset: Dim = 0
    for position, size in zip(index, shape, strict=True):
        offset = rejoin(offset * size + position)
    return offset


def unflatten(offset: Dim, shape: Shape) -> Index:
    """The offset must lie inside the shape."""
    index: list[Dim] = [0] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size not in (0, 1)]
    for axis in reversed(axes[1:]):
        offset, index[axis] = offset // shape[axis], offset % shape[axis]
    if axes:
        index[axes[0]] = offset
    return tuple(index)


@lru_cache(maxsize=16384, typed=True)
def rejoin(dim: Dim) -> Dim:
    """Turn `x // n * n + x % n` back into `x`."""
    for atom in dim.atoms() if isinstance(dim, Polynomial) else ():
        if isinstance(atom, Function) and atom.function == "mod":
            whole, divisor = atom.arguments
            slope, rest = split_linear(dim, atom)
            joined = slope * (whole - whole // divisor * divisor) + rest
            if _function_count(joined) < _function_count(dim):
                return rejoin(joined)
    return dim


def _function_count(dim: Dim) -> int:
    atoms = dim.atoms() if isinstance(dim, Polynomial) else ()
    return sum(
        1 + sum(map(_function_count, atom.arguments))
        for atom in atoms
        if isinstance(atom, Function)
    )
