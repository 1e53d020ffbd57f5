"""Products of two run-time tensors, and attention, which is two of them with row work between.

A task takes one matrix of the batch and a block of its rows. A thread packs a matrix's right
operands once, from wherever they lie, so transposes cost no kernel. Rows go a tile at a time. The
scores of an attention therefore never leave the cache, and memory grows linearly with its length.
"""

from abc import ABC, abstractmethod
from functools import cached_property

from tensorkiln import ops
from tensorkiln.base.dtypes import INT16, INT32
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import cast, operate, splat
from tensorkiln.codegen.sweep import VectorStep, write
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.epilogue import Columns, finish_tile
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.matrix_tile import MatrixTile, Slabs
from tensorkiln.cpu.kernels.packing import Packing
from tensorkiln.cpu.kernels.row_program import RowProgram
from tensorkiln.cpu.kernels.tile import Panel, Rows, RowTiles, TileRange, multiply_tile, zero
from tensorkiln.cpu.ops.words import RoundedMatmul
from tensorkiln.graph import Value, unvisited
from tensorkiln.ops.ranges import fits
from tensorkiln.portable.products import depth_of
from tensorkiln.symbolic import (
    Condition,
    Dim,
    Index,
    ceil_div,
    flatten,
    maximum,
    product,
    round_up,
    unflatten,
)
from tensorkiln.targets import MatrixUnit
from tensorkiln.targets.products import BFLOAT16_PAIRS, PAIRS

_TILES_PER_BLOCK, _TILES_PER_BLOCK_ON_A_UNIT = 24, 8
_USUAL_LENGTH = 64


@generates(ops.BatchMatmul, Role.BY_ROW, Role.BY_ELEMENT)
@generates(RoundedMatmul, Role.BY_ROW, Role.BY_ELEMENT)
def batch_matmul_kernel(context: KernelContext, result: Value) -> None:
    k, matrices = context.k, result.shape[:-2]
    values = [node.results[0] for node in unvisited([result])]
    products = [value for value in values if isinstance(value.op, ops.BatchMatmul)]
    unit = _unit(context, products)
    vectors = max(_panel_width(context, each) // context.lanes(each.dtype) for each in products)
    rows = result.shape[-2]
    tiles = RowTiles(rows, unit.height) if unit else RowTiles.fitting(context, rows, vectors)
    per_block = _TILES_PER_BLOCK_ON_A_UNIT if unit else _TILES_PER_BLOCK
    blocks = ceil_div(tiles.count, context.scaled("block_tiles", per_block))
    work = sum(each.type.size * each.operands[0].shape[-1] for each in products) // 2
    task = k.task(product(matrices) * blocks, work)
    batch = unflatten(
        k.index("matrix", task // maximum(blocks, 1), product(matrices) - 1), matrices
    )
    tile = MatrixTile(context, unit, BFLOAT16_PAIRS) if unit else None

    def prepared(value: Value) -> _Product:
        width = unit.panel_width(value.shape[-1]) if unit else _panel_width(context, value)
        are_small = value.dtype == INT32 and all(fits(x, INT16) for x in value.operands)
        if isinstance(value.op, RoundedMatmul) or (are_small and context.lanes(INT32) > 1):
            return _InPairs(context, value, batch, tiles.tallest, width, tile)
        return _Plain(context, value, batch, tiles.tallest, width)

    *earlier, last = map(prepared, products)
    with k.once_for(task, maximum(blocks, 1)):
        for each in (*earlier, last):
            each.pack_right()
    with TileRange.share(k, tiles.count, blocks, task % blocks).each(k, tiles) as (_, some):
        last.into_output(some, {each.value: each.into_scratch(some) for each in earlier})


def _unit(context: KernelContext, products: list[Value]) -> MatrixUnit | None:
    """The products share their rows, so either all run on a matrix unit or none does."""
    if not all(isinstance(each.op, RoundedMatmul) for each in products):
        return None
    unit = context.target.matrix_unit
    return (
        unit
        if unit and unit.suits(BFLOAT16_PAIRS, products[0].shape[-2], depth_of(products[0]))
        else None
    )


def _panel_width(context: KernelContext, value: Value) -> int:
    columns = value.shape[-1]
    return context.target.panel_width(
        value.dtype, columns if isinstance(columns, int) else _USUAL_LENGTH
    )


class _Product(ABC):
    def __init__(
        self, context: KernelContext, value: Value, batch: Index, tallest: int, width: int
    ) -> None:
        self.context, self.k, self.value, self.batch = context, context.k, value, batch
        self.tallest, self.width = tallest, width
        self.depth, self.columns = value.operands[1].shape[-2:]
        self.panel_count = ceil_div(self.columns, self.width)
        self.lanes = context.lanes(value.dtype)
        self.right = self._scratch("right", self.panel_count * self.depth, self.width)

    @abstractmethod
    def store_left(self, row: Dim, step: VectorStep, element: Expr) -> None: ...

    @abstractmethod
    def multiply(self, rows: Rows, panel: Dim, sums: Matrix) -> None: ...

    def into_scratch(self, rows: Rows) -> Matrix:
        scores = self._scratch("scores", self.tallest, self.panel_count * self.width)
        self._prepare_left(rows, {})
        with self.k.loop(self.panel_count, "panel") as panel:
            self.multiply(rows, panel, scores.from_(0, panel * self.width))
        return scores

    def into_output(self, rows: Rows, scores: dict[Value, Matrix]) -> None:
        k, width = self.k, self.width
        sums = Matrix(k.local("tile", self.value.dtype, self.tallest * width), 0, width)
        self._prepare_left(rows, scores)
        with k.loop(self.panel_count, "panel") as panel:
            self.multiply(rows, panel, sums)
            columns = Columns.of_panel(k, self.columns, panel, width)
            finish_tile(self.context, self.value, sums, self.batch, rows, columns)

    def _scratch(self, name: str, rows: Dim, stride: Dim) -> Matrix:
        return Matrix(self.k.scratch(name, self.value.dtype, rows * stride), 0, stride)

    def pack_right(self) -> None:
        right, whole = self.value.operands[1], {"depth": self.depth, "columns": self.columns}
        Packing(context=self.context, value=right, into=self.right, batch=self.batch, **whole).run()

    def _prepare_left(self, rows: Rows, scores: dict[Value, Matrix]) -> None:
        k, leading = self.k, self.value.shape[:-1]
        program = RowProgram(
            self.context, self.value.operands[0], product(leading), self.tallest, scores
        )
        program.run(
            rows.height,
            lambda offset: flatten(
                (*self.batch, k.index("row", rows.start + offset, leading[-1] - 1)), leading
            ),
            self.store_left,
        )


class _Plain(_Product):
    @cached_property
    def _left(self) -> Matrix:
        return self._scratch("left", self.tallest, round_up(self.depth, self.lanes))

    def store_left(self, row: Dim, step: VectorStep, element: Expr) -> None:
        write(self.k, self._left.pointer, self._left.offset(row, step.column), element, step.span)

    def multiply(self, rows: Rows, panel: Dim, sums: Matrix) -> None:
        multiply_tile(
            self.context,
            lambda row, depth: self.k.load(self._left.pointer, self._left.offset(row, depth)),
            Panel.stored(self.context, [self.right.from_(panel * self.depth, 0)], self.depth),
            rows.height,
            sums,
        )


class _InPairs(_Product):
    """Its operands are words of two bfloat16 or int16, and zeros fill their depth up."""

    def __init__(
        self,
        context: KernelContext,
        value: Value,
        batch: Index,
        tallest: int,
        width: int,
        tile: MatrixTile | None,
    ) -> None:
        super().__init__(context, value, batch, tallest, width)
        slab = 2 * tile.unit.steps if tile else round_up(self.depth, 2 * self.lanes)
        self._tile, self._slabs = tile, ceil_div(self.depth, slab) if tile else 1
        self._steps = self._slabs * slab // 2 if tile else ceil_div(self.depth, 2)
        self._left = Slabs(
            self.k.scratch("left", INT16, self._slabs * tallest * slab), 0, tallest, slab
        )
        self._words = Matrix(
            self.k.scratch("words", INT32, self.panel_count * self._steps * width), 0, width
        )

    def pack_right(self) -> None:
        super().pack_right()
        k, left = self.k, self._left
        zero(self.context, Matrix(left.pointer, 0, left.depth), self._slabs * self.tallest)
        with k.loop(self.panel_count, "panel") as panel, k.loop(self._steps, "d") as step:
            for column in range(0, self.width, self.lanes):
                low, high = (self._halves(panel, 2 * step + at, column) for at in (0, 1))
                word = operate(
                    "bit_or", operate("bit_and", low, 0xFFFF), operate("shift_left", high, 16)
                )
                k.store(
                    self._words.pointer,
                    self._words.offset(panel * self._steps + step, column),
                    word,
                )

    def _halves(self, panel: Dim, row: Dim, column: int) -> Expr:
        k, right = self.k, self.right
        halves = k.variable(Literal(INT32, self.lanes, 0))
        with k.when(Condition.at_most(row + 1, self.depth)):
            whole = k.load(
                right.pointer, right.offset(panel * self.depth + row, column), self.lanes
            )
            k.assign(halves, _as_half(whole))
        return halves

    def store_left(self, row: Dim, step: VectorStep, element: Expr) -> None:
        """A slab is made of whole vectors."""
        left, span = self._left, step.span
        slab, within = (
            (step.first // left.depth, step.first % left.depth) if self._tile else (0, step.first)
        )
        halves = cast(_as_half(element), INT16, is_lossless=True)
        stored = (splat(halves, span.lanes), span.count) if span else (halves,)
        self.k.store(left.pointer, left.offset(row, slab) + within, *stored)

    def multiply(self, rows: Rows, panel: Dim, sums: Matrix) -> None:
        left, words = self._left, self._words.from_(panel * self._steps, 0)
        if self._tile:
            return self._tile.multiply(left, words, self._slabs, rows.height, sums)
        pairs = PAIRS if self.value.dtype == INT32 else BFLOAT16_PAIRS
        return multiply_tile(
            self.context,
            lambda row, step: self.k.load_word(left.pointer, left.offset(row, 0) + 2 * step),
            Panel.stored(self.context, [words], self._steps, instruction=pairs),
            rows.height,
            sums,
        )


def _as_half(x: Expr) -> Expr:
    return x if x.dtype == INT32 else operate("upper_half", x)
