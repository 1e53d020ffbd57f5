"""The register tile, on which every matrix product runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

from tensorkiln.kernels.group import Group
from tensorkiln.kernels.matrix import Matrix
from tensorkiln.loop import Builder, Expr, Literal
from tensorkiln.loop.expressions import add_product, splat
from tensorkiln.symbolic import Condition, Dim, ceil_div, interval, maximum, minimum

UNROLL = 4
_TALLEST = 8

Left: TypeAlias = Callable[[int, Dim], Expr]
"""The element of the left operand at a row of the tile and a depth."""


@dataclass(frozen=True)
class Panel:
    """A piece of the right operand that is as wide as the tile."""

    elements: Matrix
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
    right: Panel,
    height: Dim,
    sums: Matrix,
    *,
    resumes: bool = False,
    each_trip: Callable[[Dim], None] | None = None,
) -> None:
    """Hold a tile in registers over the panel's depth. If it `resumes`, it starts from `sums`."""
    k, dtype, panel = group.k, sums.pointer.dtype, right.elements
    lanes = group.lanes(dtype)
    columns = range(0, right.width, lanes)

    def first_value(row: int, column: int) -> Expr:
        held = k.load(sums.pointer, sums.offset(row, column), lanes)
        return held if resumes else Literal(dtype, lanes, 0)

    for rows in _heights(k, height):
        totals = {at: k.variable(first_value(*at), "sum") for at in product(range(rows), columns)}
        for depth in _depths(k, right.depth, each_trip):
            weights = [
                k.let(k.load(panel.pointer, panel.offset(depth, at), lanes)) for at in columns
            ]
            for row in range(rows):
                value = k.let(splat(left(row, depth), lanes))
                for column, weight in zip(columns, weights):
                    k.assign(totals[row, column], add_product(totals[row, column], value, weight))
        for at, total in totals.items():
            k.store(sums.pointer, sums.offset(*at), total)


def zero(group: Group, matrix: Matrix, rows: Dim) -> None:
    """Its rows must be whole vectors with nothing between them."""
    k, dtype = group.k, matrix.pointer.dtype
    lanes = group.lanes(dtype)
    with k.loop(rows * matrix.stride // lanes) as at:
        k.store(matrix.pointer, matrix.start + at * lanes, Literal(dtype, lanes, 0))


def _heights(k: Builder, height: Dim) -> Iterator[int]:
    """Registers have no index, so each height that can occur gets code of its own."""
    low, high = interval(height)
    for rows in range(int(high), int(low) - 1, -1):
        with k.when(Condition.equal(height, rows)):
            yield rows


def _depths(k: Builder, depth: Dim, each_trip: Callable[[Dim], None] | None) -> Iterator[Dim]:
    with k.loop(depth // UNROLL, "k") as trip:
        if each_trip:
            each_trip(trip)
        for step in range(UNROLL):
            yield trip * UNROLL + step
    with k.loop(depth % UNROLL, "k") as extra:
        yield depth // UNROLL * UNROLL + extra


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
