"""Rows times packed weights.

Many rows are blocked: a task takes one block of them through one panel, and prefetches the next.
Few rows use each weight once, so they stream: a task reads several panels side by side, which is
what gets the most out of memory, and leaves prefetching to the hardware. Where the row count is
symbolic, the kernel holds both.
"""

from collections.abc import Callable

from tensorkiln.graph import Value
from tensorkiln.kernels.epilogue import finish_tile
from tensorkiln.kernels.group import Group
from tensorkiln.kernels.matrix import Matrix
from tensorkiln.kernels.reader import Reader
from tensorkiln.kernels.sweep import chunks
from tensorkiln.kernels.tile import (
    UNROLL,
    Left,
    Panel,
    Rows,
    RowTiles,
    TileRange,
    multiply_tile,
    zero,
)
from tensorkiln.kernels.windows import regular_run
from tensorkiln.symbolic import (
    Condition,
    Dim,
    ceil_div,
    clamp,
    interval,
    maximum,
    minimum,
    provably_le,
)

_FEWEST_ROWS_PER_BLOCK = 128
_MOST_STREAMS = 4
_FEWEST_EXPECTED_TURNS = 3


def dense_kernel(group: Group, product: Value) -> None:
    k, dense, (rows, columns) = group.k, _Dense(group, product), product.shape
    few, (low, high) = dense.tiles.tallest if isinstance(rows, int) else 2, interval(rows)
    streamed = range(int(max(low, 1)), int(min(high, few)) + 1)
    tasks = dense.blocks * dense.panel_count * clamp(rows - few, 0, 1)
    for height in streamed:
        tasks += dense.strips(height) * clamp(1 - maximum(rows - height, height - rows), 0, 1)
    task = k.task(tasks, rows * dense.depth * columns // 4)
    for height in streamed:
        with k.when(Condition.equal(rows, height)):
            dense.stream(height, k.index("strip", task, dense.strips(height) - 1))
    if high > few:
        with k.when(Condition.at_most(few + 1, rows)):
            dense.block(task)


class _Dense:
    def __init__(self, group: Group, product: Value) -> None:
        self.group, self.k, self.product = group, group.k, product
        self.left, packed = product.operands
        self.panel_count, self.depth, width = packed.shape
        assert isinstance(width, int)
        self.width, self.run = width, regular_run(self.left)
        self.weights = Matrix(group.inputs[packed], 0, width)
        tallest = RowTiles.fitting(group, 1, width // group.lanes(product.dtype)).tallest
        self.tiles = RowTiles(product.shape[0], tallest, lowest=2)
        self.cached = group.target.cache_bytes // product.dtype.itemsize
        rows_per_block = maximum(self.cached // 2 // maximum(self.depth, 1), _FEWEST_ROWS_PER_BLOCK)
        self.blocks = ceil_div(self.tiles.count, ceil_div(rows_per_block, tallest))

    def strips(self, height: int) -> Dim:
        return ceil_div(self.panel_count, self._streams(height))

    def stream(self, height: int, strip: Dim) -> None:
        k, streams, last = self.k, self._streams(height), self.panel_count - 1
        numbers = (
            k.index("panel", minimum(strip * streams + at, last), last) for at in range(streams)
        )
        panel, rows, width = (
            self._panel(list(numbers), 0, self.depth),
            Rows(0, height),
            streams * self.width,
        )
        sums = Matrix(k.local("tile", self.product.dtype, height * width), 0, width)
        multiply_tile(self.group, self._left(rows, 0), panel, height, sums)
        finish_tile(self.group, self.product, sums, (), rows, strip * width, width)

    def block(self, task: Dim) -> None:
        k, tiles, deepest = self.k, self.tiles, self._deepest()
        number = k.index("panel", task % self.panel_count, self.panel_count - 1)
        block = TileRange.share(k, tiles.count, self.blocks, task // self.panel_count)
        resumes = deepest != self.depth
        all_sums = self._sums(resumes)
        with (
            chunks(k, self.depth, deepest) as (first, length),
            block.each(k, tiles) as (turn, rows),
        ):
            panel = self._panel([number], first, length)
            sums = all_sums.from_(turn * tiles.tallest * resumes, 0)
            prefetch = _prefetcher(self.group, panel, turn, block.count)
            left = self._left(rows, first)
            multiply_tile(
                self.group, left, panel, rows.height, sums, resumes=resumes, each_trip=prefetch
            )
            with k.when(Condition.equal(first + length, self.depth)):
                finish_tile(
                    self.group, self.product, sums, (), rows, number * self.width, self.width
                )

    def _streams(self, height: int) -> int:
        return int(
            max(1, min(self.tiles.tallest // height, _MOST_STREAMS, interval(self.panel_count)[1]))
        )

    def _deepest(self) -> Dim:
        """How much of a panel all tiles of a block use before they go on to the rest."""
        deepest = self.cached // 5 // self.width
        if provably_le(self.depth, deepest):
            return self.depth
        if isinstance(self.depth, int):
            deepest = -(-self.depth // -(-self.depth // deepest))
        unit = UNROLL if self.run is None else maximum(self.run, 1)
        return ceil_div(deepest, unit) * unit

    def _panel(self, numbers: list[Dim], first: Dim, length: Dim) -> Panel:
        parts = [self.weights.from_(number * self.depth + first, 0) for number in numbers]
        return Panel(parts, length, self.width, length if self.run is None else self.run)

    def _left(self, rows: Rows, first: Dim) -> Left:
        reader = Reader(self.group)
        return lambda row, depth: reader.read(self.left, (rows.start + row, first + depth))

    def _sums(self, resumes: bool) -> Matrix:
        """Room for one tile, or zeros for a whole block if its tiles are taken up again."""
        k, tiles, dtype = self.k, self.tiles, self.product.dtype
        if not resumes:
            return Matrix(k.local("tile", dtype, tiles.tallest * self.width), 0, self.width)
        rows = ceil_div(tiles.count, maximum(self.blocks, 1)) * tiles.tallest
        sums = Matrix(k.scratch("sums", dtype, rows * self.width), 0, self.width)
        zero(self.group, sums, rows)
        return sums


def _prefetcher(group: Group, panel: Panel, turn: Dim, turns: Dim) -> Callable[[Dim], None] | None:
    """Each tile fetches its share of the next panel, evenly over its own time.

    Weights then come from memory at a steady rate, and no tile waits for them.
    """
    if not group.target.vector_bytes:
        return None
    k, (weights,), per_trip = group.k, panel.parts, UNROLL * panel.width
    line = group.target.line_bytes // weights.pointer.dtype.itemsize
    fewest = (
        turns if isinstance(turns, int) else int(max(interval(turns)[0], _FEWEST_EXPECTED_TURNS))
    )
    fetches = -(-per_trip // (line * fewest))
    step = k.index("step", ceil_div(per_trip, turns * fetches), per_trip)
    ahead = weights.offset(panel.depth, turn * panel.depth * panel.width // turns)
    start = k.index("ahead", ahead, ahead)

    def prefetch(trip: Dim) -> None:
        for fetch in range(fetches):
            k.prefetch(weights.pointer, start + (trip * fetches + fetch) * step)

    return prefetch
