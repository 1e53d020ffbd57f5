"""Values in a kernel: scalars, or vectors of several lanes. Addresses are symbolic `Dim`s."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from tensorkiln.base.dtypes import BOOL, INT64, DType, is_float
from tensorkiln.base.scalars import SCALARS, given_by
from tensorkiln.symbolic import Dim
from tensorkiln.targets import MultiplyAdd


@dataclass(frozen=True)
class Pointer:
    name: str
    dtype: DType
    ring: tuple[int, int] | None = None
    """If it holds only the latest lines of an image: how many, and their length."""

    def place(self, offset: Dim) -> Dim:
        if self.ring is None:
            return offset
        count, length = self.ring
        return offset // length % count * length + offset % length


@dataclass(frozen=True)
class Expr:
    dtype: DType
    lanes: int

    def __add__(self, other: Expr | float) -> Expr:
        return operate("add", self, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return operate("sub", self, other)

    def __mul__(self, other: Expr | float) -> Expr:
        return operate("mul", self, other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return operate("div", self, other)


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    """Floats are compared by their bits, since 0 is not -0 and NaN is itself."""

    number: float

    @property
    def _identity(self) -> Hashable:
        exact = float(self.number).hex() if is_float(self.dtype) else self.number
        return self.dtype, self.lanes, exact

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


@dataclass(frozen=True)
class Var(Expr):
    name: str
    is_index: bool = False


@dataclass(frozen=True)
class IndexValue(Expr):
    index: Dim


@dataclass(frozen=True)
class Load(Expr):
    """Lanes from `count` on are zero, and their memory is not touched.

    A scalar of a wider type than the pointer's is a word of neighbouring elements. Whole vectors
    can be loaded from half floats, if the target spells that, or as pairs of int16 from bytes.
    """

    pointer: Pointer
    offset: Dim
    count: Dim


@dataclass(frozen=True)
class Assembled(Expr):
    """An array whose elements were stored one by one. Loading it whole would wait for them all."""

    pointer: Pointer


@dataclass(frozen=True)
class Shuffle(Expr):
    """Each lane is one of `first`'s, or of `second`'s, which are numbered on."""

    first: Expr
    second: Expr
    picks: tuple[int, ...]


@dataclass(frozen=True)
class Address(Expr):
    """Where an element lies, for a function of the device's."""

    pointer: Pointer
    offset: Dim


@dataclass(frozen=True)
class Operation(Expr):
    """`function` is in `scalars.SCALARS`, or is one of those that the functions below make."""

    function: str
    operands: tuple[Expr, ...]


def operate(function: str, *operands: Expr | float) -> Expr:
    """Scalars are spread over the lanes. A plain number takes the type of the last expression."""
    typed = [operand for operand in operands if isinstance(operand, Expr)]
    dtype, lanes = typed[-1].dtype, max(operand.lanes for operand in typed)
    spread = (
        splat(x, lanes) if isinstance(x, Expr) else Literal(dtype, lanes, x) for x in operands
    )
    result = given_by(function, dtype) if function in SCALARS else dtype
    return Operation(result, lanes, function, tuple(spread))


def fma(a: Expr, b: Expr | float, c: Expr | float) -> Expr:
    """`a * b + c`, rounded once where the target can do that. Nothing else is ever contracted."""
    return operate("fma", a, b, c)


def add_product(instruction: MultiplyAdd, total: Expr, data: Expr, weights: Expr) -> Expr:
    """A step of a running sum. A lane of an operand holds `instruction.depth` elements."""
    if instruction.depth == 1 and not is_float(total.dtype):
        return data * weights + total
    if instruction.depth == 1 and total.lanes == 1:
        return fma(data, weights, total)
    return operate(instruction.spelling, data, weights, total)


def splat(x: Expr, lanes: int) -> Expr:
    if x.lanes == lanes:
        return x
    if isinstance(x, Literal):
        return Literal(x.dtype, lanes, x.number)
    return Operation(x.dtype, lanes, "splat", (x,))


def cast(x: Expr, dtype: DType, is_lossless: bool = False) -> Expr:
    """A lane of a vector need not wrap an integer that is known to fit."""
    function = "narrow" if is_lossless and x.lanes > 1 else "cast"
    return x if x.dtype == dtype else Operation(dtype, x.lanes, function, (x,))


def power_of_two(x: Expr) -> Expr:
    """The float whose exponent field is the low bits of the float `x`, and whose fraction is 0."""
    return Operation(x.dtype, x.lanes, "power_of_two", (x,))


def fold(function: str, x: Expr) -> Expr:
    """Combine the lanes into a scalar."""
    return x if x.lanes == 1 else Operation(x.dtype, 1, f"fold_{function}", (x,))


def any_lane(flags: Expr) -> Expr:
    return flags if flags.lanes == 1 else Operation(BOOL, 1, "any", (flags,))


def shuffle(first: Expr, second: Expr, picks: Iterable[int]) -> Expr:
    return Shuffle(first.dtype, first.lanes, first, second, tuple(picks))


def picked(vectors: Sequence[Expr], picks: Sequence[int]) -> Expr:
    """A shuffle of any number of vectors. Lanes beyond the picks repeat the last."""
    lanes = vectors[0].lanes
    picks = [*picks, *[picks[-1]] * (lanes - len(picks))]
    if len(vectors) <= 2:
        return shuffle(vectors[0], vectors[-1], picks)
    total, *others = (shuffle(x, x, (pick % lanes for pick in picks)) for x in vectors)
    for number, other in enumerate(others, 1):
        own = (at + lanes * (pick // lanes == number) for at, pick in enumerate(picks))
        total = shuffle(total, other, own)
    return total


def first_lanes(count: Dim, lanes: int) -> Expr:
    return Operation(BOOL, lanes, "first_lanes", (index_value(count),))


def index_value(index: Dim) -> Expr:
    return IndexValue(INT64, 1, index)


def address(pointer: Pointer, offset: Dim = 0) -> Expr:
    return Address(INT64, 1, pointer, pointer.place(offset))
