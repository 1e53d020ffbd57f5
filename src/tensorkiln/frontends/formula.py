"""Tensors with NumPy's operators and broadcasting, for converters that are mostly arithmetic."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64, DType
from tensorkiln.frontends.conventions import broadcast_to, common_shape
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Shape

Operand: TypeAlias = "Term | Value | float | Dim"


@dataclass(frozen=True, eq=False)
class Term:
    value: Value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def to(self, dtype: DType) -> Term:
        return Term(ops.cast(self.value, dtype))

    def reshape(self, *shape: Dim) -> Term:
        return Term(ops.reshape(self.value, shape))

    def spread(self, shape: Iterable[Dim]) -> Value:
        return broadcast_to(self.value, tuple(shape))

    def part(self, axis: int, start: Dim, count: Dim = 1, step: int = 1) -> Term:
        return Term(ops.slice_axis(self.value, axis % self.value.rank, start, count, step))

    def reduce(self, combine: str, *axes: int) -> Term:
        """The axes stay."""
        return Term(ops.reduce(combine, self.value, [axis % self.value.rank for axis in axes]))

    def clamp(self, low: Operand, high: Operand) -> Term:
        return call("min", call("max", self, low), high)

    def equals(self, other: Operand) -> Term:
        return call("equal", self, other)

    def __add__(self, other: Operand) -> Term:
        return call("add", self, other)

    def __sub__(self, other: Operand) -> Term:
        return call("sub", self, other)

    def __rsub__(self, other: float) -> Term:
        return call("sub", other, self)

    def __mul__(self, other: Operand) -> Term:
        return call("mul", self, other)

    def __truediv__(self, other: Operand) -> Term:
        """Integers round towards zero."""
        return call("div", self, other)

    def __mod__(self, other: Operand) -> Term:
        return call("mod", self, other)

    def __neg__(self) -> Term:
        return call("neg", self)

    def __lt__(self, other: Operand) -> Term:
        return call("less", self, other)

    def __le__(self, other: Operand) -> Term:
        return call("less_equal", self, other)

    def __gt__(self, other: Operand) -> Term:
        return call("less", other, self)

    def __ge__(self, other: Operand) -> Term:
        return call("less_equal", other, self)

    def __and__(self, other: Operand) -> Term:
        return call("and", self, other)

    def __or__(self, other: Operand) -> Term:
        return call("or", self, other)

    def __invert__(self) -> Term:
        return call("not", self)


def call(function: str, *operands: Operand) -> Term:
    given = [x.value if isinstance(x, Term) else x for x in operands]
    shape = common_shape(*(x.shape for x in given if isinstance(x, Value)))
    spread = (broadcast_to(x, shape) if isinstance(x, Value) else x for x in given)
    return Term(ops.compute(function, *spread))


def where(condition: Term, then: Operand, otherwise: Operand) -> Term:
    return call("select", condition, then, otherwise)


def number(size: float | Dim, dtype: DType = INT64) -> Term:
    return Term(ops.full((), size, dtype))


def positions(size: Dim, axes_after: int = 0, dtype: DType = INT64) -> Term:
    """0, 1, 2 and so on, along an axis that has this many others after it."""
    return Term(ops.iota([size])).to(dtype).reshape(size, *[1] * axes_after)


def taken(x: Value, indices: Sequence[Term], axis: int = 0) -> Term:
    """A gather whose indices broadcast against each other."""
    shape = common_shape(*(index.shape for index in indices))
    return Term(ops.gather(x, [index.to(INT64).spread(shape) for index in indices], axis))


def joined(parts: Sequence[Term], axis: int) -> Term:
    return Term(ops.concat([part.value for part in parts], axis % len(parts[0].shape)))


def total(terms: Iterable[Term]) -> Term:
    first, *others = terms
    return sum(others, first)
