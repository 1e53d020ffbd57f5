"""The register tile, on which every matrix product runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from tensorkiln.dtypes import is_float
from tensorkiln.kernels.group import Group
from tensorkiln.loop import Builder, Expr, Literal, Pointer
from tensorkiln.loop.expressions import fma, splat
from tensorkiln.symbolic import Condition, Dim, ceil_div, interval, maximum, minimum

UNROLL = 4
_TALLEST = 8

Left: TypeAlias = Callable[[int, Dim], Expr]
"""The element of the left operand at a row of the tile and a depth."""


@dataclass(frozen=True)
class Panels:
    """Columns of the right operand, in panels of [depth, width] that begin at `starts`."""

    pointer: Pointer
    starts: Sequence[Dim]
    depth: Dim
    width: int


@dataclass(frozen=True)
class Rows:
    start: Dim
    height: Dim


@dataclass(frozen=True)
class RowTiles:
    """Rows in tiles whose heights differ by one at most: a last thin tile would stall the FMAs."""

    rows: Dim
    tallest: int

    @staticmethod
    def fitting(group: Group, rows: Dim, vectors: int) -> "RowTiles":
        """Beside the sums, registers hold a row of the panel and one left element."""
        return RowTiles(rows, min((group.target.registers - vectors - 1) // vectors, _TALLEST))

    @property
    def count(self) -> Dim:
        return ceil_div(self.rows, self.tallest)

    def start(self, tile: Dim) -> Dim:
        count = maximum(self.count, 1)
        return tile * (self.rows // count) + minimum(tile, self.rows % count)

    def locate(self, k: Builder, tile: Dim) -> Rows:
        count = maximum(self.count, 1)
        height = self.rows // count + minimum(maximum(self.rows % count - tile, 0), 1)
        low, high = interval(height)
        height = k.index("height", height, int(min(high, self.tallest)), int(max(low, 1)))
        return Rows(k.index("top", self.start(tile), self.rows - 1), height)


def multiply_tile(
    group: Group,
    left: Left,
    right: Panels,
    height: Dim,
    sums: Callable[[int], tuple[Pointer, Dim]],
    each_trip: Callable[[Dim], None] | None = None,
) -> None:
    """Hold a tile in registers over the whole depth, then store each row where `sums` says."""
    low, high = interval(height)
    for rows in range(int(high), int(low) - 1, -1):
        with group.k.when(Condition.equal(height, rows)):
            _multiply(group, left, right, rows, sums, each_trip)


def _multiply(
    group: Group,
    left: Left,
    right: Panels,
    rows: int,
    destination: Callable[[int], tuple[Pointer, Dim]],
    each_trip: Callable[[Dim], None] | None,
) -> None:
    k, dtype = group.k, right.pointer.dtype
    lanes = group.lanes(dtype)
    columns = [start + at for start in right.starts for at in range(0, right.width, lanes)]
    sums = [[k.variable(Literal(dtype, lanes, 0), "sum") for _ in columns] for _ in range(rows)]
    for depth in _depths(k, right.depth, each_trip):
        weights = [k.let(k.load(right.pointer, at + depth * right.width, lanes)) for at in columns]
        for row, totals in enumerate(sums):
            value = k.let(splat(left(row, depth), lanes))
            for total, weight in zip(totals, weights):
                k.assign(
                    total, fma(value, weight, total) if is_float(dtype) else value * weight + total
                )
    for row, totals in enumerate(sums):
        pointer, offset = destination(row)
        for vector, total in enumerate(totals):
            k.store(pointer, offset + vector * lanes, total)


def _depths(k: Builder, depth: Dim, each_trip: Callable[[Dim], None] | None) -> Iterator[Dim]:
    with k.loop(depth // UNROLL, "k") as trip:
        if each_trip:
            each_trip(trip)
        for step in range(UNROLL):
            yield trip * UNROLL + step
    with k.loop(depth % UNROLL, "k") as step:
        yield depth // UNROLL * UNROLL + step


@dataclass(frozen=True)
class TileRange:
    first: Dim
    count: Dim

    @staticmethod
    def share(k: Builder, tiles: Dim, shares: Dim, number: Dim) -> "TileRange":
        """One of `shares` nearly equal parts of the tiles."""
        if tiles % maximum(shares, 1) == 0:
            return TileRange(number * (tiles // maximum(shares, 1)), tiles // maximum(shares, 1))
        first = k.index("first", number * tiles // shares, tiles - 1)
        count = (number + 1) * tiles // shares - first
        return TileRange(
            first, k.index("count", count, ceil_div(tiles, shares), maximum(tiles // shares, 1))
        )

    @contextmanager
    def each(self, k: Builder, tiles: RowTiles) -> Iterator[tuple[Dim, Rows]]:
        with k.loop(self.count, "t") as turn:
            yield turn, tiles.locate(k, k.index("tile", self.first + turn, tiles.count - 1))
