"""What the `shapes`, `dims` and `constants` options mean for a model's inputs."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tensorkiln.base.dtypes import Array, is_float
from tensorkiln.base.narrow import wide
from tensorkiln.errors import OptionError
from tensorkiln.graph.node import TensorType
from tensorkiln.symbolic import (
    LARGEST_SIZE,
    Condition,
    Dim,
    Shape,
    Symbol,
    as_symbol,
    from_atom,
    interval,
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


def require_tensors(names: Sequence[str], known: Iterable[str]) -> None:
    """For the `outputs` option."""
    if isinstance(names, str) or not (isinstance(names, Sequence) and names):
        raise OptionError(f"outputs must be a list of the names of tensors, not {names!r}.")
    choices = dict.fromkeys(name for name in known if isinstance(name, str))
    for name in (name for name in names if not isinstance(name, str) or name not in choices):
        similar = ", ".join(map(repr, get_close_matches(str(name), choices, cutoff=0.3)))
        raise OptionError(f"the model has no tensor named {name!r}. Closest: {similar or 'none'}.")


def symbol_values(types: Types, shapes: Shapes, dims: Dims) -> dict[Symbol, Dim]:
    """What the symbols of the inputs become, where that is something else."""
    require_known("input", shapes, types)
    shaped: dict[Symbol, Dim] = {}
    for name, entries in shapes.items():
        _match(name, types[name].shape, parse_shape(name, entries), shaped)
    present = symbols_in(*(dim for type_ in types.values() for dim in type_.shape))
    require_known(
        "dimension", dims, sorted({x.name for x in present | symbols_in(*shaped.values())})
    )
    values = {old: _with_dims(old, shaped.get(old, symbol(old.name)), dims) for old in present}
    return {old: new for old, new in _within_bounds(values).items() if new != from_atom(old)}


def _with_dims(old: Symbol, new: Dim, dims: Dims) -> Dim:
    if name := as_symbol(new):
        return _named_size(name, dims[name.name]) if name.name in dims else new
    if (
        old.name in dims
        and Condition.equal(new, _named_size(old, dims[old.name])).decide() is False
    ):
        raise OptionError(f"{old.name!r} is given as both {new} and {dims[old.name]}.")
    return new


def _within_bounds(values: dict[Symbol, Dim]) -> dict[Symbol, Dim]:
    """A graph is simplified under its symbols' bounds, so whatever replaces one inherits them."""
    bounds: dict[Dim, tuple[float, float]] = {}
    for old, new in values.items():
        (low, high), (least, most) = bounds.get(new, interval(new)), interval(from_atom(old))
        bounds[new] = max(low, least), min(high, most)
        if bounds[new][0] > bounds[new][1]:
            allowed = f"at least {least}" if old.high is None else f"from {least} to {most}"
            raise OptionError(f"dimension {old.name!r} must be {allowed} for this model.")
    return {old: _between(str(new), *bounds[new]) for old, new in values.items()}


def _between(name: str, low: float, high: float) -> Dim:
    """A size that no machine can hold is no bound."""
    most = None if high >= LARGEST_SIZE else int(high)
    return int(low) if low == high else symbol(name, int(low), most)


def constant_for(name: str, data: ArrayLike, types: Types) -> Array:
    require_known("input", [name], types)
    dtype = types[name].dtype
    try:
        given = np.asarray(data)
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
        is_number = given.dtype.kind in "biuf" or given.dtype == dtype
        if is_number and (is_float(wide(dtype)) or np.array_equal(array, given)):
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
    return _between(old.name, low, high)


def checked_size(what: str, size: object) -> int:
    if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 0:
        raise OptionError(f"{what} must be a whole number, 0 or more, not {size!r}.")
    if size > LARGEST_SIZE:
        raise OptionError(f"{what} is {size}, more than any machine can hold.")
    return int(size)
