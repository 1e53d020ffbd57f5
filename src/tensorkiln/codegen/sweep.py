"""Walking along an axis a vector at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from tensorkiln.codegen.loop import Builder, Expr, Pointer
from tensorkiln.codegen.loop.expressions import first_lanes, operate, splat
from tensorkiln.symbolic import (
    Condition,
    Dim,
    Polynomial,
    Symbol,
    as_symbol,
    ceil_div,
    maximum,
    minimum,
    provably_le,
    substitute,
    symbol,
    symbols_in,
)


@dataclass(frozen=True)
class Span:
    """The lanes of a vector: `column` stands for `start`, `start + 1`, ..., `count` values in all.

    Indices are written in terms of `column`, whose bounds let views simplify. Only an access to
    memory puts the lanes in, to see whether it is one element, a run of them, or scattered.
    """

    column: Polynomial
    start: Dim
    lanes: int
    count: Dim

    @cached_property
    def _lane(self) -> Polynomial:
        return symbol("lane", 0, self.count - 1 if isinstance(self.count, int) else self.lanes - 1)

    def _by_lane(self, dim: Dim) -> Dim:
        assert isinstance(self.column.atom, Symbol)
        return substitute(dim, {self.column.atom: self.start + self._lane})

    def uniform(self, dim: Dim) -> Dim | None:
        """The value of `dim`, if all lanes agree on it."""
        value = self._by_lane(dim)
        return None if self._lane.atom in symbols_in(value) else value

    def run_start(self, dim: Dim) -> Dim | None:
        """The value of `dim` in the first lane, if it goes up by one from each to the next."""
        return self.uniform(self._by_lane(dim) - self._lane)

    def pattern(self, dim: Dim, reach: int) -> tuple[Dim, list[int]] | None:
        """Its least value and how far above that each lane's lies, if all are within `reach`."""
        if not (isinstance(self.count, int) and (lane := as_symbol(self._lane))):
            return None
        value, steps = self._by_lane(dim), [0]
        first = substitute(value, {lane: 0})
        for at in range(1, self.count):
            if not isinstance(step := substitute(value, {lane: at}) - first, int):
                return None
            steps.append(step)
            if max(steps) - min(steps) >= reach:
                return None
        return first + min(steps), [step - min(steps) for step in steps]

    @contextmanager
    def each_lane(self, k: Builder) -> Iterator[Dim]:
        """A scalar loop in which `column` is an ordinary variable."""
        with k.loop(self.count, "lane", unrolled=self.count == self.lanes) as lane:
            k.bind(self.column, self.start + lane)
            yield lane


@dataclass(frozen=True)
class VectorStep:
    column: Dim
    span: Span | None
    """`None` for a single element."""
    slot: int = 0
    """Which copy of an unrolled body this is."""

    @property
    def first(self) -> Dim:
        return self.span.start if self.span else self.column


def sweep(
    k: Builder, size: Dim, lanes: int, start: Dim = 0, length: Dim | None = None, unroll: int = 1
) -> Iterator[VectorStep]:
    """Cover an axis of `size`, or a part of it. Yields inside each piece of code that it opens."""
    length = size if length is None else length

    def step(offset: Dim, count: Dim, slot: int = 0) -> VectorStep:
        if count == 1:
            return VectorStep(k.index("column", start + offset, size - 1), None, slot)
        column = symbol(k.fresh("column"), 0, size - 1)
        return VectorStep(column, Span(column, start + offset, lanes, count), slot)

    done: Dim = 0
    for copies in dict.fromkeys([unroll, 1]):
        stride = copies * lanes
        if not provably_le(trips := (length - done) // stride, 0):
            with k.loop(trips, "j") as trip:
                for slot in range(copies):
                    yield step(done + trip * stride + slot * lanes, lanes, slot)
        done = length // stride * stride
    if (rest := length % lanes) != 0:
        with k.when(Condition.at_most(1, rest)):
            yield step(done, rest)


def or_else(step: VectorStep, element: Expr, fill: Expr) -> Expr:
    """A vector like `fill`, with that in the lanes beyond the step's end."""
    count = step.span.count if step.span else 1
    if count == fill.lanes:
        return splat(element, fill.lanes)
    return operate("select", first_lanes(count, fill.lanes), element, fill)


@contextmanager
def chunks(k: Builder, size: Dim, most: Dim) -> Iterator[tuple[Dim, Dim]]:
    """A loop over the start and length of consecutive pieces. An empty axis is one empty piece."""
    if provably_le(size, most):
        yield 0, size
        return
    with k.loop(maximum(ceil_div(size, most), 1), "chunk") as chunk:
        start = chunk * most
        if provably_le(1, size):
            yield start, part_length(k, size, start, most)
        else:
            yield start, k.index("length", minimum(most, size - start), most)


def part_length(k: Builder, size: Dim, start: Dim, most: Dim) -> Dim:
    """For an axis cut into parts of `most`, the length of the one at `start`."""
    if provably_le(size, most):
        return size
    return most if size % most == 0 else k.index("length", minimum(most, size - start), most, low=1)


def write(k: Builder, pointer: Pointer, offset: Dim, value: Expr, span: Span | None) -> None:
    if span is None:
        k.store(pointer, offset, value)
    elif (start := span.run_start(offset)) is not None:
        k.store(pointer, start, splat(value, span.lanes), span.count)
    else:
        lanes = k.local("lanes", value.dtype, span.lanes)
        k.store(lanes, 0, splat(value, span.lanes))
        with span.each_lane(k) as lane:
            k.store(pointer, offset, k.load(lanes, lane))
