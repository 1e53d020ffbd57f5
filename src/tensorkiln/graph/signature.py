"""What the `shapes`, `dims` and `constants` options mean for a model's inputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tensorkiln.dtypes import Array, is_float
from tensorkiln.errors import OptionError
from tensorkiln.graph.node import TensorType
from tensorkiln.symbolic import (
    LARGEST_SIZE,
    Dim,
    Shape,
    Symbol,
    as_symbol,
    substitute,
    symbol,
    symbols_in,
)

Shapes: TypeAlias = Mapping[str, Sequence[int | str]]
Dims: TypeAlias = Mapping[str, int | tuple[int, int]]
Types: TypeAlias = Mapping[str, TensorType]


def parse_shape(name: str, entries: Sequence[int | str]) -> Shape:
    if isinstance(entries, str) or not isinstance(entries, Iterable):
        raise OptionError(f"the shape of {name!r} must be a sequence of sizes, not {entries!r}.")
    what = f"each size in the shape of {name!r}"
    return tuple(
        symbol(size) if isinstance(size, str) else checked_size(what, size) for size in entries
    )


def require_known(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    choices = list(known)
    if unknown := [name for name in names if name not in choices]:
        listed = ", ".join(map(repr, choices)) or "none"
        raise OptionError(f"the model has no {kind} named {unknown[0]!r}. It has: {listed}.")


def symbol_values(types: Types, shapes: Shapes, dims: Dims) -> dict[Symbol, Dim]:
    """What each symbol of the inputs becomes."""
    require_known("input", shapes, types)
    values: dict[Symbol, Dim] = {}
    for name, entries in shapes.items():
        _match(name, types[name].shape, parse_shape(name, entries), values)
    present = symbols_in(*(dim for type_ in types.values() for dim in type_.shape))
    present |= symbols_in(*values.values())
    require_known("dimension", dims, sorted({each.name for each in present}))
    named = {each: _named_size(each, dims[each.name]) for each in present if each.name in dims}
    for each, size in values.items():
        if isinstance(size, int) and isinstance(named.get(each), int) and named[each] != size:
            raise OptionError(f"{each.name!r} is given as both {size} and {named[each]}.")
    return named | {each: substitute(size, named) for each, size in values.items()}


def constant_for(name: str, data: ArrayLike, types: Types) -> Array:
    require_known("input", [name], types)
    dtype = types[name].dtype
    try:
        given = np.asarray(data)
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
        if given.dtype.kind in "biuf" and (is_float(dtype) or np.array_equal(array, given)):
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise OptionError(f"the constant for {name!r} must be an array of values that fit {dtype}.")


def _match(name: str, declared: Shape, given: Shape, values: dict[Symbol, Dim]) -> None:
    for old, new in zip(declared, given):
        if each := as_symbol(old):
            values.setdefault(each, new)
    expected = [substitute(dim, values) for dim in declared]
    if expected != list(given):
        raise OptionError(
            f"input {name!r} has shape {list(declared)}, which cannot become {list(given)}"
            + (f": the other sizes make it {expected}." if expected != list(declared) else ".")
        )


def _named_size(old: Symbol, size: int | tuple[int, int]) -> Dim:
    what = f"dimension {old.name!r}"
    if not (isinstance(size, tuple | list) and len(size) == 2):
        return checked_size(what, size)
    low, high = (checked_size(what, bound) for bound in size)
    if low > high:
        raise OptionError(f"the bounds of {what} are {low}..{high}. Put the lower one first.")
    return low if low == high else symbol(old.name, low, high)


def checked_size(what: str, size: object) -> int:
    if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 0:
        raise OptionError(f"{what} must be a whole number, 0 or more, not {size!r}.")
    if size > LARGEST_SIZE:
        raise OptionError(f"{what} is {size}, more than any machine can hold.")
    return int(size)
