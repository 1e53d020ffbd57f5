"""Winograd's convolution as one kernel, so that what is transformed never leaves the cache.

A block of patches is evaluated at all points once. Each task then multiplies it by one panel of
weights, point by point on the register tile, and interpolates that panel of the result. A
patch for which that is too coarse is convolved again, in the plain way.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr
from tensorkiln.codegen.loop.expressions import splat
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import VectorStep, part_length, sweep
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.epilogue import Columns, finish_row
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import Panel, Rows, RowTiles, TileRange, multiply_tile, prefetcher
from tensorkiln.cpu.kernels.transform import transform
from tensorkiln.cpu.kernels.uneven_patches import convolve_patch, is_uneven
from tensorkiln.cpu.ops.winograd import WinogradConv
from tensorkiln.graph import Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import (
    Dim,
    Index,
    ceil_div,
    flatten,
    minimum,
    product,
    round_up,
    typical,
    unflatten,
)

_FEWEST_ROWS_PER_BLOCK = 24


@generates(WinogradConv, Role.BY_BAND, Role.STORED)
def winograd_kernel(context: KernelContext, result: Value) -> None:
    _Winograd(context, result).generate()


class _Winograd:
    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, WinogradConv)
        self.context, self.k, self.result, self.op = context, context.k, result, result.op
        self.x, self.packed, _ = result.operands
        self.panel_count, depth, self.width = concrete(self.packed.shape)
        self.lanes = context.lanes(FLOAT32)
        self.points = typical(product(x.taps for x in self.op.patches))
        self.inputs = depth // self.points
        self.grid = (result.shape[0], *(each.count for each in self.op.patches))
        self.tiles = RowTiles.fitting(context, product(self.grid), self.width // self.lanes)
        cached = context.target.cache_bytes // FLOAT32.itemsize
        fitting = cached // 3 // (self.points * (self.inputs + self.width))
        # Each block reads all weights, which matters more than its own size if they are large.
        fewest = _FEWEST_ROWS_PER_BLOCK * (2 if depth * self.op.outputs > 2 * cached else 1)
        per_block = ceil_div(context.scaled("block_rows", max(fitting, fewest)), self.tiles.tallest)
        self.blocks = ceil_div(self.tiles.count, per_block)
        self.most = typical(minimum(per_block * self.tiles.tallest, self.tiles.rows), 2**20)
        self.data = self._scratch("data", round_up(self.inputs, self.lanes))
        self.sums = self._scratch("sums", self.width)

    def generate(self) -> None:
        k, work = self.k, self.tiles.rows * self.packed.type.size // 4
        task = k.task(self.blocks * self.panel_count, work)
        number = k.index("panel", task % self.panel_count, self.panel_count - 1)
        block = TileRange.share(k, self.tiles.count, self.blocks, task // self.panel_count)
        rows = block.rows(self.tiles)
        rows = Rows(k.index("start", rows.start), k.index("patches", rows.height, self.most, 1))
        with k.once_for(task, self.panel_count), self._each_patch(rows) as (row, corner):
            self._evaluate(row, corner)
        with k.loop(self.points, "point") as point, block.each(k, self.tiles) as (turn, tile):
            first, data = tile.start - rows.start, self.data(point)
            weights = Matrix(self.context.inputs[self.packed], 0, self.width)
            part = weights.from_((number * self.points + point) * self.inputs, 0)
            panel = Panel.stored(self.context, [part], self.inputs)
            multiply_tile(
                self.context,
                lambda row, depth: k.load(data.pointer, data.offset(first + row, depth)),
                panel,
                tile.height,
                self.sums(point).from_(first, 0),
                each_trip=prefetcher(self.context, part, self.inputs, turn, block.count),
                is_rarely_low=True,
            )
        with self._each_patch(rows) as (row, corner):
            self._finish(row, corner, number)

    def _scratch(self, name: str, stride: int) -> Callable[[Dim], Matrix]:
        """A matrix for each point, an odd number of lines apart to spread over the cache."""
        line = self.context.target.line_bytes // FLOAT32.itemsize
        size = (ceil_div(self.most * stride, line) | 1) * line
        pointer = self.k.scratch(name, FLOAT32, self.points * size)
        return lambda point: Matrix(pointer, point * size, stride)

    @contextmanager
    def _each_patch(self, rows: Rows) -> Iterator[tuple[Dim, Index]]:
        k = self.k
        with k.loop(rows.height, "patch") as row:
            place = unflatten(k.index("number", rows.start + row, self.tiles.rows - 1), self.grid)
            named = (k.index("place", at, size - 1) for at, size in zip(place, self.grid))
            yield row, tuple(at * length for at, length in zip(named, (1, *self.op.patch)))

    def _read(self, corner: Index, at: Index, step: VectorStep) -> Expr:
        starts = [first * each.stride for first, each in zip(corner[1:], self.op.axes)]
        place = (corner[0], *map(sum, zip(starts, at)), step.column)
        return splat(Reader(self.context).read(self.x, place, step.span), self.lanes)

    def _evaluate(self, row: Dim, corner: Index) -> None:
        k = self.k
        for step in sweep(k, self.inputs, self.lanes):
            load = partial(self._read, corner, step=step)

            def store(point: Dim, value: Expr, step: VectorStep = step) -> None:
                k.store(self.data(0).pointer, self.data(point).offset(row, step.first), value)

            transform(k, [each.data for each in self.op.transforms], self.lanes, load, store)

    def _finish(self, row: Dim, corner: Index, panel: Dim) -> None:
        k, pixels = self.k, math.prod(self.op.patch)
        columns = Columns.of_panel(k, self.op.outputs, panel, self.width)
        vectors = ceil_div(columns.length, self.lanes)
        outputs = Matrix(k.local("tile", FLOAT32, pixels * self.width), 0, self.width)
        self._interpolate(row, outputs, vectors)
        with k.when(is_uneven(self.context, self.result, corner, outputs, vectors)):
            convolve_patch(self.context, self.result, partial(self._read, corner), panel, outputs)
        self._write(corner, outputs, columns)

    def _interpolate(self, row: Dim, outputs: Matrix, vectors: Dim) -> None:
        k, shape = self.k, tuple(each.taps for each in self.op.patches)
        with k.loop(vectors, "c") as vector:
            column = vector * self.lanes

            def load(at: Index) -> Expr:
                sums = self.sums(flatten(at, shape))
                return k.load(sums.pointer, sums.offset(row, column), self.lanes)

            def store(at: Dim, value: Expr) -> None:
                k.store(outputs.pointer, outputs.offset(at, column), value)

            transform(k, [each.result for each in self.op.transforms], self.lanes, load, store)

    def _write(self, corner: Index, outputs: Matrix, columns: Columns) -> None:
        k, patch = self.k, self.op.patch
        with ExitStack() as loops:
            sizes, steps, place = self.result.shape[1:-1], [], [corner[0]]
            for start, length, size in zip(corner[1:], patch, sizes):
                steps.append(loops.enter_context(k.loop(part_length(k, size, start, length), "o")))
                place.append(k.index("at", start + steps[-1], size - 1))
            sums = outputs.from_(flatten(tuple(steps), patch), 0)
            finish_row(self.context, self.result, sums, tuple(place), columns)
