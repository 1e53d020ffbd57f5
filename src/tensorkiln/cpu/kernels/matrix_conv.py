"""A product with weights on a matrix unit.

The unit reads rows that are evenly spaced and whole slabs deep, which windows are not. So a thread
copies a block's windows once, and all panels read the copy.
"""

from dataclasses import replace

from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop.expressions import address
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.blocking import Blocked, Task
from tensorkiln.cpu.kernels.epilogue import finish_tile
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.matrix_tile import MatrixTile, Slabs
from tensorkiln.cpu.kernels.tile import Rows, RowTiles, prefetcher
from tensorkiln.cpu.kernels.windows import WindowBand
from tensorkiln.cpu.ops.words import MatrixConv
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, ceil_div, product


@generates(MatrixConv, Role.BY_BAND, Role.STORED)
def matrix_conv_kernel(context: KernelContext, result: Value) -> None:
    _MatrixConv(context, result).generate()


class _MatrixConv(Blocked):
    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, MatrixConv)
        assert context.target.matrix_unit
        self.op, self.unit = result.op, context.target.matrix_unit
        tiles = RowTiles(product(result.shape[:-1]), self.unit.height)
        super().__init__(context, result, result.operands[1].shape, tiles)
        self.slabs, self.slab_depth = self.depth // self.op.steps, self.op.depth_unit

    @property
    def row_size(self) -> Dim:
        return self.depth

    def multiply(self, task: Task) -> None:
        k, context, height, (x, packed) = (
            self.k,
            self.context,
            self.unit.height,
            self.result.operands,
        )
        per_tile = self.slabs * height * self.slab_depth
        copy = Slabs(
            k.scratch("slabs", x.dtype, self.most_tiles * per_tile), 0, height, self.slab_depth
        )
        with (
            k.once_for(task.number, self.panels_per_group),
            task.tiles.each(k, self.tiles) as (turn, rows),
        ):
            assert isinstance(task.band, WindowBand)
            self._copy(task.band, rows, replace(copy, start=turn * per_tile))
        weights = Matrix(context.inputs[packed], task.panel * self.depth * self.width, self.width)
        sums = Matrix(k.local("tile", self.result.dtype, height * self.width), 0, self.width)
        tile = MatrixTile(context, self.unit, self.op.instruction)
        with task.tiles.each(k, self.tiles) as (turn, rows):
            fetch = prefetcher(context, weights, self.depth, turn, task.tiles.count, self.op.steps)
            left = replace(copy, start=turn * per_tile)
            tile.multiply(left, weights, self.slabs, rows.height, sums, fetch)
            finish_tile(context, self.result, sums, (), rows, task.columns)

    def _copy(self, band: WindowBand, rows: Rows, into: Slabs) -> None:
        """Zeros fill each run up to whole slabs."""
        k, depth, size = self.k, self.slab_depth, into.pointer.dtype.itemsize
        (whole, rest), per_run = divmod(self.op.run, depth), ceil_div(self.op.run, depth)
        with k.loop(rows.height, "r") as row:
            origin = k.index(
                "origin", band.origin(k.index("row", rows.start + row, self.tiles.rows - 1))
            )
            with k.loop(self.slabs // per_run, "run") as run:
                start = origin + band.start_of_run(run)

                def copy(slab: Dim, count: int) -> None:
                    place = into.offset(row, run * per_run + slab)
                    source = address(band.image.pointer, start + slab * depth)
                    k.effect("memcpy", address(into.pointer, place), source, count * size)
                    if count < depth:
                        k.effect(
                            "memset",
                            address(into.pointer, place + count),
                            0,
                            (depth - count) * size,
                        )

                with k.loop(whole, "s") as slab:
                    copy(slab, depth)
                if rest:
                    copy(whole, rest)
