"""Products of two run-time tensors, and attention, which is two of them with row work between.

A task takes one matrix of the batch and a block of its rows. A thread packs a matrix's right
operands once, from wherever they lie, so transposes cost no kernel. Rows go a tile at a time. The
scores of an attention therefore never leave the cache, and memory grows linearly with its length.
"""

from tensorkiln import ops
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.sweep import write
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.epilogue import Columns, finish_tile
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.packing import Packing
from tensorkiln.cpu.kernels.row_program import RowProgram
from tensorkiln.cpu.kernels.tile import Panel, Rows, RowTiles, TileRange, multiply_tile
from tensorkiln.graph import Value, unvisited
from tensorkiln.symbolic import (
    Dim,
    Index,
    ceil_div,
    flatten,
    maximum,
    product,
    round_up,
    unflatten,
)

_TILES_PER_BLOCK = 24
_USUAL_LENGTH = 64


@generates(ops.BatchMatmul, Role.BY_ROW, Role.BY_ELEMENT)
def batch_matmul_kernel(context: KernelContext, result: Value) -> None:
    k, matrices = context.k, result.shape[:-2]
    values = [node.results[0] for node in unvisited([result])]
    products = [value for value in values if isinstance(value.op, ops.BatchMatmul)]
    vectors = max(_panel_width(context, each) // context.lanes(each.dtype) for each in products)
    tiles = RowTiles.fitting(context, result.shape[-2], vectors)
    blocks = ceil_div(tiles.count, context.scaled("block_tiles", _TILES_PER_BLOCK))
    work = sum(each.type.size * each.operands[0].shape[-1] for each in products) // 2
    task = k.task(product(matrices) * blocks, work)
    batch = unflatten(
        k.index("matrix", task // maximum(blocks, 1), product(matrices) - 1), matrices
    )

    *earlier, last = [_Product(context, each, batch, tiles.tallest) for each in products]
    with k.once_for(task, maximum(blocks, 1)):
        for each in (*earlier, last):
            each.pack_right()
    with TileRange.share(k, tiles.count, blocks, task % blocks).each(k, tiles) as (_, rows):
        last.into_output(rows, {each.value: each.into_scratch(rows) for each in earlier})


def _panel_width(context: KernelContext, value: Value) -> int:
    columns = value.shape[-1]
    return context.target.panel_width(
        value.dtype, columns if isinstance(columns, int) else _USUAL_LENGTH
    )


class _Product:
    def __init__(self, context: KernelContext, value: Value, batch: Index, tallest: int) -> None:
        self.context, self.k, self.value, self.batch = context, context.k, value, batch
        self.tallest, self.width = tallest, _panel_width(context, value)
        self.depth, self.columns = value.operands[1].shape[-2:]
        self.panel_count = ceil_div(self.columns, self.width)
        self.lanes = context.lanes(value.dtype)
        self.left = self._scratch("left", tallest, round_up(self.depth, self.lanes))
        self.right = self._scratch("right", self.panel_count * self.depth, self.width)

    def into_scratch(self, rows: Rows) -> Matrix:
        scores = self._scratch("scores", self.tallest, self.panel_count * self.width)
        self._prepare_left(rows, {})
        with self.k.loop(self.panel_count, "panel") as panel:
            self._multiply(rows, panel, scores.from_(0, panel * self.width))
        return scores

    def into_output(self, rows: Rows, scores: dict[Value, Matrix]) -> None:
        k, width = self.k, self.width
        sums = Matrix(k.local("tile", self.value.dtype, self.tallest * width), 0, width)
        self._prepare_left(rows, scores)
        with k.loop(self.panel_count, "panel") as panel:
            self._multiply(rows, panel, sums)
            columns = Columns.of_panel(k, self.columns, panel, width)
            finish_tile(self.context, self.value, sums, self.batch, rows, columns)

    def _scratch(self, name: str, rows: Dim, stride: Dim) -> Matrix:
        return Matrix(self.k.scratch(name, self.value.dtype, rows * stride), 0, stride)

    def pack_right(self) -> None:
        right, whole = self.value.operands[1], {"depth": self.depth, "columns": self.columns}
        Packing(context=self.context, value=right, into=self.right, batch=self.batch, **whole).run()

    def _prepare_left(self, rows: Rows, scores: dict[Value, Matrix]) -> None:
        k, left, leading = self.k, self.left, self.value.shape[:-1]
        program = RowProgram(
            self.context, self.value.operands[0], product(leading), self.tallest, scores
        )
        program.run(
            rows.height,
            lambda offset: flatten(
                (*self.batch, k.index("row", rows.start + offset, leading[-1] - 1)), leading
            ),
            lambda offset, step, element: write(
                k, left.pointer, left.offset(offset, step.column), element, step.span
            ),
        )

    def _multiply(self, rows: Rows, panel: Dim, sums: Matrix) -> None:
        multiply_tile(
            self.context,
            lambda row, depth: self.k.load(self.left.pointer, self.left.offset(row, depth)),
            Panel.stored(self.context, [self.right.from_(panel * self.depth, 0)], self.depth),
            rows.height,
            sums,
        )
