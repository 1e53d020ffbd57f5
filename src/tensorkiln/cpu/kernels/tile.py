"""The register tile, on which every matrix product runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TypeAlias

from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Builder, Expr, Literal
from tensorkiln.codegen.loop.expressions import add_product, splat
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Condition, Dim, ceil_div, interval, maximum, minimum
from tensorkiln.targets import MultiplyAdd

UNROLL = 4
_LONGEST_UNROLLED = 9
_TALLEST = 8
_FEWEST_EXPECTED_TURNS = 3

Left: TypeAlias = Callable[[Dim, Dim], Expr]
"""The element of the left operand at a row of the tile and a depth."""
Right: TypeAlias = Callable[[Dim, int], Expr]
"""The vector of the right operand at a depth and a column of the tile."""


@dataclass(frozen=True, kw_only=True)
class Panel:
    """As much of the right operand as the tile is wide."""

    read: Right
    instruction: MultiplyAdd
    width: int
    depth: Dim
    run: Dim
    """The depth is made of runs of this length, in each of which the left operand is regular."""

    @staticmethod
    def stored(
        context: KernelContext,
        parts: Sequence[Matrix],
        depth: Dim,
        run: Dim | None = None,
        instruction: MultiplyAdd | None = None,
    ) -> "Panel":
        """Matrices side by side, each as wide as its stride."""
        instruction = instruction or MultiplyAdd.plain(parts[0].pointer.dtype)
        (width,), lanes = concrete([parts[0].stride]), context.lanes(instruction.sums)

        def read(depth: Dim, column: int) -> Expr:
            part = parts[column // width]
            return context.k.load(part.pointer, part.offset(depth, column % width), lanes)

        run = depth if run is None else run
        return Panel(
            read=read, instruction=instruction, width=len(parts) * width, depth=depth, run=run
        )


@dataclass(frozen=True)
class Rows:
    start: Dim
    height: Dim


@dataclass(frozen=True)
class RowTiles:
    """Rows in tiles whose heights differ by one at most: a last thin tile would stall the FMAs."""

    rows: Dim
    tallest: int
    lowest: int = 1
    """What the caller knows of the heights."""

    @staticmethod
    def fitting(context: KernelContext, rows: Dim, vectors: int) -> "RowTiles":
        """Beside the sums, registers hold a row of the panel and one left element."""
        tallest = min((context.target.registers - vectors - 1) // vectors, _TALLEST)
        return RowTiles(rows, max(tallest - context.choose("fewer_tile_rows", 0, [1, 2]), 2))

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
        height = k.index("height", height, int(min(high, self.tallest)), int(max(low, self.lowest)))
        is_even = isinstance(self.rows, int) and self.rows % count == 0
        return Rows(
            self.start(tile) if is_even else k.index("top", self.start(tile), self.rows - 1), height
        )


def multiply_tile(
    context: KernelContext,
    left: Left,
    right: Panel,
    height: Dim,
    sums: Matrix,
    *,
    resumes: bool = False,
    each_trip: Callable[[Dim], None] | None = None,
    is_rarely_low: bool = False,
) -> None:
    """Hold a tile in registers over the panel's depth. If it `resumes`, it starts from `sums`.

    If it is rarely much lower than it can be, such tiles repeat their last row, which saves code.
    """
    k, dtype = context.k, right.instruction.sums
    lanes = context.lanes(dtype)
    columns = range(0, right.width, lanes)

    def first_value(row: int, column: int) -> Expr:
        held = k.load(sums.pointer, sums.offset(row, column), lanes)
        return held if resumes else Literal(dtype, lanes, 0)

    def spread(row: int, depth: Dim) -> Expr:
        return splat(
            left(row if rows == high or not repeats else minimum(row, height - 1), depth), lanes
        )

    low, high = interval(height)
    repeats = is_rarely_low and high - low > 1
    for rows in heights(k, maximum(height, int(high) - 1) if repeats else height):
        totals = {at: k.variable(first_value(*at), "sum") for at in product(range(rows), columns)}
        # Going along the shorter side first keeps only that side's operands in registers.
        order = sorted(totals, key=lambda at: at[::-1] if rows < len(columns) else at)
        is_usual = rows >= high - (not repeats)
        for depth in _depths(k, right, each_trip, unrolled=is_usual):
            for row, column in order:
                a = k.remember((spread, row, depth), partial(spread, row, depth))
                b = k.remember((right.read, column, depth), partial(right.read, depth, column))
                k.assign(
                    totals[row, column], add_product(right.instruction, totals[row, column], a, b)
                )
        for at, total in totals.items():
            k.store(sums.pointer, sums.offset(*at), total)


def prefetcher(
    context: KernelContext, weights: Matrix, depth: Dim, turn: Dim, turns: Dim, steps: int = UNROLL
) -> Callable[[Dim], None] | None:
    """Each of `turns` tiles fetches its share of the next panel, evenly over its own time.

    Weights then come from memory at a steady rate, and no tile waits for them. A trip of the
    tile's loop takes `steps` steps in depth.
    """
    if not (context.target.vector_bytes and context.choose("prefetch", 1, [0])):
        return None
    k, (width,) = context.k, concrete([weights.stride])
    per_trip = steps * width
    line = context.target.line_bytes // weights.pointer.dtype.itemsize
    fewest = (
        turns if isinstance(turns, int) else int(max(interval(turns)[0], _FEWEST_EXPECTED_TURNS))
    )
    fetches = ceil_div(per_trip, line * fewest)
    step = k.index("step", ceil_div(per_trip, turns * fetches), per_trip)
    ahead = weights.offset(depth, turn * depth * width // turns)
    start = k.index("ahead", ahead, ahead)

    def prefetch(trip: Dim) -> None:
        # Each fetch walks its own part of the share: memory serves several streams faster than one.
        for fetch in range(fetches):
            k.prefetch(weights.pointer, start + (fetch * (depth // steps) + trip) * step)

    return prefetch


def zero(context: KernelContext, matrix: Matrix, rows: Dim) -> None:
    """Its rows must be whole vectors with nothing between them."""
    k, dtype = context.k, matrix.pointer.dtype
    lanes = context.lanes(dtype)
    with k.loop(rows * matrix.stride // lanes) as at:
        k.store(matrix.pointer, matrix.start + at * lanes, Literal(dtype, lanes, 0))


def heights(k: Builder, height: Dim) -> Iterator[int]:
    """Registers have no index, so each height that can occur gets code of its own."""
    low, high = interval(height)
    for rows in range(int(high), int(low) - 1, -1):
        with k.when(Condition.equal(height, rows)):
            yield rows


def _depths(
    k: Builder, panel: Panel, each_trip: Callable[[Dim], None] | None, unrolled: bool
) -> Iterator[Dim]:
    run, trips = panel.run, panel.run // UNROLL
    with k.loop(1 if run == panel.depth else panel.depth // run, "run") as number:
        if unrolled and run in range(UNROLL, _LONGEST_UNROLLED + 1) and run % UNROLL:
            if each_trip:
                with k.loop(trips, "k", unrolled) as trip:
                    each_trip(number * trips + trip)
            with k.loop(run, "k", unrolled) as step:
                yield number * run + step
            return
        with k.loop(trips, "k") as trip:
            if each_trip:
                each_trip(number * trips + trip)
            with k.loop(UNROLL, "k", unrolled) as step:
                yield number * run + trip * UNROLL + step
        with k.loop(run % UNROLL, "k") as extra:
            yield number * run + trips * UNROLL + extra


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

    def rows(self, tiles: RowTiles) -> Rows:
        first = tiles.start(self.first)
        return Rows(first, tiles.start(self.first + self.count) - first)

    @contextmanager
    def each(self, k: Builder, tiles: RowTiles) -> Iterator[tuple[Dim, Rows]]:
        with k.loop(self.count, "t") as turn:
            yield turn, tiles.locate(k, k.index("tile", self.first + turn, tiles.count - 1))
