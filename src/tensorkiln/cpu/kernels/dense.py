"""Rows times packed weights. A convolution's rows are its windows.

Many rows are blocked: a task takes one block of them through one panel, and prefetches the next.
Few rows use each weight once, so they stream: a task reads several panels side by side, which is
what gets the most out of memory, and leaves prefetching to the hardware. Where the row count is
symbolic, the kernel holds both.
"""

from abc import abstractmethod
from dataclasses import replace

from tensorkiln.base.narrow import is_narrow
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.sweep import chunks
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.blocking import Blocked, Task, group_columns
from tensorkiln.cpu.kernels.epilogue import Columns, finish_tile
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.planes import is_slow_to_scatter, planes_kernel, suits_planes
from tensorkiln.cpu.kernels.tile import (
    UNROLL,
    Panel,
    Rows,
    RowTiles,
    multiply_tile,
    prefetcher,
    zero,
)
from tensorkiln.cpu.ops.packed import PackedConv, PackedDense
from tensorkiln.cpu.ops.words import DotConv
from tensorkiln.graph import Value
from tensorkiln.ops import Windowed
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import (
    Condition,
    Dim,
    Shape,
    ceil_div,
    even_part,
    interval,
    maximum,
    minimum,
    one_if_above,
    one_if_equal,
    product,
    provably_le,
    round_up,
)
from tensorkiln.targets import MultiplyAdd, Target

_MOST_STREAMS = 4
_MOST_UNFETCHED_WEIGHTS = 8192
"""So few make for short tiles, on which prefetching costs more than it saves."""


@generates(PackedDense, Role.STORED_ROWS, Role.STORED)
@generates(PackedConv, Role.BY_BAND, Role.STORED, scatters=is_slow_to_scatter)
@generates(DotConv, Role.BY_BAND, Role.STORED)
def dense_kernel(context: KernelContext, result: Value) -> None:
    if type(result.op) is PackedConv and suits_planes(context, result):
        return planes_kernel(context, result)
    return _Packed(context, result).generate()


def _instruction(product: Value, target: Target) -> MultiplyAdd:
    match product.op:
        case DotConv(instruction=instruction):
            return instruction
        case PackedDense(half=half) if half is not None and (
            found := target.product(product.dtype, half)
        ):
            return found
    return MultiplyAdd.plain(product.dtype)


class Product(Blocked):
    """On the register tile. Its subclasses know where the weights lie."""

    def __init__(
        self, context: KernelContext, result: Value, panels: Shape, instruction: MultiplyAdd
    ) -> None:
        rows, (width,) = product(result.shape[:-1]), concrete(panels[2:])
        tallest = RowTiles.fitting(context, 1, width // context.lanes(result.dtype)).tallest
        self.instruction, self.most_streamed_rows = instruction, self.most_streamed(result, tallest)
        tiles = RowTiles(rows, tallest, lowest=min(self.most_streamed_rows + 1, 2))
        super().__init__(context, result, panels, tiles)
        self.depth_unit = UNROLL if self.left.run == self.depth else maximum(self.left.run, 1)
        self.is_small = provably_le(product(panels), _MOST_UNFETCHED_WEIGHTS)

    def generate(self) -> None:
        k, rows, most_streamed = self.k, self.tiles.rows, self.most_streamed_rows
        low, high = interval(rows)
        streamed = range(int(max(low, 1)), int(min(high, most_streamed)) + 1)
        tasks = self.blocking.count * self.panel_count * one_if_above(rows, most_streamed)
        for height in streamed:
            tasks += self.strips(height) * one_if_equal(rows, height)
        task = k.task(tasks, self.work)
        for height in streamed:
            with k.when(Condition.equal(rows, height)):
                self.stream(height, k.index("strip", task, self.strips(height) - 1))
        if high > most_streamed:
            with k.when(Condition.at_most(most_streamed + 1, rows)):
                self.do_task(task)

    @abstractmethod
    def strips(self, height: int) -> Dim:
        """The tasks for so few rows."""

    @abstractmethod
    def stream(self, height: int, strip: Dim) -> None: ...

    @abstractmethod
    def part_of_panel(
        self, number: Dim, first: Dim, depth: Dim, deepest: Dim
    ) -> tuple[Matrix, Matrix | None]:
        """For the tiles to read, and the memory after which the weights to prefetch lie."""

    def multiply(self, task: Task) -> None:
        k, tiles, block, deepest = self.k, self.tiles, task.tiles, self._deepest()
        resumes = deepest != self.depth
        all_sums = self._sums(resumes)
        with chunks(k, self.depth, deepest) as (first, length):
            weights, stored = self.part_of_panel(task.panel, first, length, deepest)
            panel = self._panel([weights], length)
            with block.each(k, tiles) as (turn, rows):
                sums = all_sums.from_(turn * tiles.tallest, 0) if resumes else all_sums
                fetch = (
                    None
                    if self.is_small or not stored
                    else prefetcher(self.context, stored, length, turn, block.count)
                )
                left = task.band.reader(rows, tiles.tallest, first)
                multiply_tile(
                    self.context,
                    left,
                    panel,
                    rows.height,
                    sums,
                    resumes=resumes,
                    each_trip=fetch,
                    is_rarely_low=isinstance(self.result.op, Windowed),
                )
                with k.when(Condition.equal(first + length, self.depth)):
                    finish_tile(self.context, self.result, sums, (), rows, task.columns)

    def most_streamed(self, result: Value, tallest: int) -> int:
        """Each height is more code, which a convolution of symbolic size would hardly ever use."""
        has_extent = any(size != 1 for size in result.shape[1:-1])
        is_fixed = isinstance(product(result.shape[:-1]), int)
        if group_columns(result) != result.shape[-1] or (has_extent and not is_fixed):
            return 0
        return tallest if is_fixed else 2

    def _deepest(self) -> Dim:
        """How much of a panel all tiles of a block use before they go on to the rest."""
        deepest = self.context.scaled("panel_depth", self.cached // 5 // self.width)
        if provably_le(self.depth, deepest):
            return self.depth
        if isinstance(self.depth, int):
            deepest = even_part(self.depth, deepest)
        return round_up(deepest, self.depth_unit)

    def _panel(self, parts: list[Matrix], depth: Dim) -> Panel:
        run = depth if self.left.run == self.depth else self.left.run
        return Panel.stored(self.context, parts, depth, run, self.instruction)

    def _sums(self, resumes: bool) -> Matrix:
        """Room for one tile, or zeros for a whole block if its tiles are taken up again."""
        k, tiles, dtype = self.k, self.tiles, self.result.dtype
        if not resumes:
            return Matrix(k.local("tile", dtype, tiles.tallest * self.width), 0, self.width)
        rows = self.most_tiles * tiles.tallest
        sums = Matrix(k.scratch("sums", dtype, rows * self.width), 0, self.width)
        zero(self.context, sums, rows)
        return sums


class _Packed(Product):
    def __init__(self, context: KernelContext, result: Value) -> None:
        packed, instruction = result.operands[1], _instruction(result, context.target)
        super().__init__(context, result, packed.shape, instruction)
        pointer = context.inputs[packed]
        if instruction.depth == 1:
            pointer = replace(pointer, dtype=instruction.weights)
        self.weights = Matrix(pointer, 0, self.width)

    def strips(self, height: int) -> Dim:
        return ceil_div(self.panel_count, self._streams(height))

    def stream(self, height: int, strip: Dim) -> None:
        k, streams, last = self.k, self._streams(height), self.panel_count - 1
        numbers = [
            k.index("panel", minimum(strip * streams + at, last), last) for at in range(streams)
        ]
        rows, width = Rows(0, height), streams * self.width
        band = self.blocking.load_band(rows, 0, strip, self.strips(height))
        sums = Matrix(k.local("tile", self.result.dtype, height * width), 0, width)
        panel = self._panel([self._weights_from(each, 0) for each in numbers], self.depth)
        multiply_tile(self.context, band.reader(rows, height, 0), panel, height, sums)
        columns = Columns.of_panel(k, self.columns, strip, width)
        finish_tile(self.context, self.result, sums, (), rows, columns)

    def part_of_panel(
        self, number: Dim, first: Dim, depth: Dim, deepest: Dim
    ) -> tuple[Matrix, Matrix]:
        stored = self._weights_from(number, first)
        return self._widened(stored, depth, deepest), stored

    def _widened(self, weights: Matrix, depth: Dim, deepest: Dim) -> Matrix:
        """Half floats are converted once for all tiles."""
        k, dtype = self.k, self.result.dtype
        if not is_narrow(weights.pointer.dtype):
            return weights
        copy, lanes = k.scratch("panel", dtype, deepest * self.width), self.context.lanes(dtype)
        with k.loop(depth * self.width // lanes, "w") as at:
            k.store(copy, at * lanes, k.load(weights.pointer, weights.start + at * lanes, lanes))
        return Matrix(copy, 0, self.width)

    def _streams(self, height: int) -> int:
        wanted = self.context.choose("streams", _MOST_STREAMS, [1, 2, 6])
        most = min(self.tiles.tallest // height, wanted, interval(self.panel_count)[1])
        return int(max(1, most))

    def _weights_from(self, panel: Dim, depth: Dim) -> Matrix:
        return self.weights.from_(panel * self.depth + depth, 0)
