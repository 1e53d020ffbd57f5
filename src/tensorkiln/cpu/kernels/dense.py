"""Rows times packed weights. A convolution's rows are its windows.

Many rows are blocked: a task takes one block of them through one panel, and prefetches the next.
Few rows use each weight once, so they stream: a task reads several panels side by side, which is
what gets the most out of memory, and leaves prefetching to the hardware. Where the row count is
symbolic, the kernel holds both.
"""

from dataclasses import replace
from functools import partial

from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop.expressions import add_dot
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import chunks
from tensorkiln.cpu.kernels.epilogue import Columns, finish_tile
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import (
    UNROLL,
    Left,
    Panel,
    Rows,
    RowTiles,
    TileRange,
    multiply_tile,
    prefetcher,
    zero,
)
from tensorkiln.cpu.kernels.windows import Windows
from tensorkiln.cpu.ops.packed import DotConv, PackedConv, PackedDense
from tensorkiln.graph import Value
from tensorkiln.symbolic import (
    Condition,
    Dim,
    ceil_div,
    clamp,
    interval,
    maximum,
    minimum,
    product,
    provably_le,
    typical,
)

_FEWEST_ROWS_PER_BLOCK = 128
_MOST_STREAMS = 4
_MOST_UNFETCHED_WEIGHTS = 8192
"""So few make for short tiles, on which prefetching costs more than it saves."""


def dense_kernel(context: KernelContext, result: Value) -> None:
    k, dense = context.k, _Dense(context, result)
    rows = dense.tiles.rows
    few, (low, high) = dense.few, interval(rows)
    streamed = range(int(max(low, 1)), int(min(high, few)) + 1)
    tasks = dense.blocks * dense.panel_count * clamp(rows - few, 0, 1)
    for height in streamed:
        tasks += dense.strips(height) * clamp(1 - maximum(rows - height, height - rows), 0, 1)
    task = k.task(tasks, result.type.size * dense.depth // 4)
    for height in streamed:
        with k.when(Condition.equal(rows, height)):
            dense.stream(height, k.index("strip", task, dense.strips(height) - 1))
    if high > few:
        with k.when(Condition.at_most(few + 1, rows)):
            dense.block(task)


class _StoredRows:
    """What `Windows` is to a convolution."""

    def __init__(self, context: KernelContext, left: Value) -> None:
        self.context, self.left = context, left
        self.run = self.row_size = left.shape[1]

    def blocks(self, tiles: RowTiles, rows: int) -> Dim:
        return ceil_div(tiles.count, ceil_div(rows, tiles.tallest))

    def prepare(self, rows: Rows, number: Dim, task: Dim, sharers: Dim) -> None:
        pass

    def tile(self, rows: Rows, tallest: int, first_depth: Dim) -> Left:
        reader = Reader(self.context)
        return lambda row, depth: reader.read(self.left, (rows.start + row, first_depth + depth))


class _Dense:
    def __init__(self, context: KernelContext, result: Value) -> None:
        self.context, self.k, self.result = context, context.k, result
        (left, packed), op, rows = result.operands, result.op, product(result.shape[:-1])
        self.panel_count, self.depth, width = packed.shape
        assert isinstance(width, int)
        self.width, self.weights = width, Matrix(context.inputs[packed], 0, width)
        if isinstance(op, PackedDense) and op.half is not None:
            self.weights = Matrix(replace(self.weights.pointer, dtype=op.half), 0, width)
        is_conv = isinstance(op, PackedConv)
        self.left = Windows(context, result) if is_conv else _StoredRows(context, left)
        self.columns = op.outputs if isinstance(op, PackedConv) else result.shape[-1]
        """Those of one group."""
        tallest = RowTiles.fitting(context, 1, width // context.lanes(result.dtype)).tallest
        self.few = self._most_streamed(rows, tallest)
        self.tiles = RowTiles(rows, tallest, lowest=min(self.few + 1, 2))
        self.cached = context.target.cache_bytes // result.dtype.itemsize
        self.stays_cached = provably_le(packed.type.size, self.cached // 2)
        self.is_small = provably_le(packed.type.size, _MOST_UNFETCHED_WEIGHTS)
        self.blocks = self.left.blocks(
            self.tiles, context.scaled("block_rows", self._rows_per_block())
        )

    def strips(self, height: int) -> Dim:
        return ceil_div(self.panel_count, self._streams(height))

    def stream(self, height: int, strip: Dim) -> None:
        k, streams, last = self.k, self._streams(height), self.panel_count - 1
        numbers = [
            k.index("panel", minimum(strip * streams + at, last), last) for at in range(streams)
        ]
        rows, width = Rows(0, height), streams * self.width
        self.left.prepare(rows, 0, strip, self.strips(height))
        sums = Matrix(k.local("tile", self.result.dtype, height * width), 0, width)
        panel = self._panel(numbers, 0, self.depth)
        multiply_tile(self.context, self.left.tile(rows, height, 0), panel, height, sums)
        columns = Columns.of_panel(k, self.columns, strip, width)
        finish_tile(self.context, self.result, sums, (), rows, columns)

    def block(self, task: Dim) -> None:
        k, tiles, deepest = self.k, self.tiles, self._deepest()
        number = k.index("panel", task % self.panel_count, self.panel_count - 1)
        block = TileRange.share(k, tiles.count, self.blocks, task // self.panel_count)
        per_group = ceil_div(self.columns, self.width)
        self.left.prepare(block.rows(tiles), number // per_group, task, per_group)
        columns = Columns.of_panel(k, self.columns, number % per_group, self.width)
        columns = replace(columns, start=columns.start + number // per_group * self.columns)
        resumes = deepest != self.depth
        all_sums = self._sums(resumes)
        with chunks(k, self.depth, deepest) as (first, length):
            panel = self._widened(stored := self._panel([number], first, length), deepest)
            with block.each(k, tiles) as (turn, rows):
                sums = all_sums.from_(turn * tiles.tallest * resumes, 0)
                fetch = (
                    None if self.is_small else prefetcher(self.context, stored, turn, block.count)
                )
                left = self.left.tile(rows, tiles.tallest, first)
                multiply_tile(
                    self.context, left, panel, rows.height, sums, resumes=resumes, each_trip=fetch
                )
                with k.when(Condition.equal(first + length, self.depth)):
                    finish_tile(self.context, self.result, sums, (), rows, columns)

    def _widened(self, panel: Panel, deepest: Dim) -> Panel:
        """Half floats are converted once for all tiles."""
        k, (part,), dtype = self.k, panel.parts, self.result.dtype
        if part.pointer.dtype == dtype:
            return panel
        copy, lanes = k.scratch("panel", dtype, deepest * self.width), self.context.lanes(dtype)
        with k.loop(panel.depth * self.width // lanes, "w") as at:
            k.store(copy, at * lanes, k.load(part.pointer, part.start + at * lanes, lanes))
        return replace(panel, parts=[Matrix(copy, 0, self.width)])

    def _most_streamed(self, rows: Dim, tallest: int) -> int:
        """Each height is more code, which an image of symbolic size would hardly ever use."""
        is_image = sum(size != 1 for size in self.result.shape[1:-1]) > 1
        if self.columns != self.result.shape[-1] or (is_image and not isinstance(rows, int)):
            return 0
        return tallest if isinstance(rows, int) else 2

    def _rows_per_block(self) -> int:
        """A block stays in the cache for all panels. So does its result, if that costs nothing."""
        read = typical(self.left.row_size)
        if self.stays_cached:
            return max(min(self.cached // 4 // (read + typical(self.columns)), 256), 24)
        return max(self.cached // 2 // read, _FEWEST_ROWS_PER_BLOCK)

    def _streams(self, height: int) -> int:
        wanted = self.context.choose("streams", _MOST_STREAMS, [1, 2, 6])
        most = min(self.tiles.tallest // height, wanted, interval(self.panel_count)[1])
        return int(max(1, most))

    def _deepest(self) -> Dim:
        """How much of a panel all tiles of a block use before they go on to the rest."""
        deepest = self.context.scaled("panel_depth", self.cached // 5 // self.width)
        if provably_le(self.depth, deepest):
            return self.depth
        if isinstance(self.depth, int):
            deepest = -(-self.depth // -(-self.depth // deepest))
        unit = UNROLL if self.left.run == self.depth else maximum(self.left.run, 1)
        return ceil_div(deepest, unit) * unit

    def _panel(self, numbers: list[Dim], first: Dim, length: Dim) -> Panel:
        parts = [self.weights.from_(number * self.depth + first, 0) for number in numbers]
        run = length if self.left.run == self.depth else self.left.run
        if isinstance(self.result.op, DotConv):
            return Panel(
                parts, length, self.width, run, partial(add_dot, self.result.operands[0].dtype)
            )
        return Panel(parts, length, self.width, run)

    def _sums(self, resumes: bool) -> Matrix:
        """Room for one tile, or zeros for a whole block if its tiles are taken up again."""
        k, tiles, dtype = self.k, self.tiles, self.result.dtype
        if not resumes:
            return Matrix(k.local("tile", dtype, tiles.tallest * self.width), 0, self.width)
        rows = ceil_div(tiles.count, maximum(self.blocks, 1)) * tiles.tallest
        sums = Matrix(k.scratch("sums", dtype, rows * self.width), 0, self.width)
        zero(self.context, sums, rows)
        return sums
