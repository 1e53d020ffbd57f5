"""Products of two run-time tensors, and attention, which is two of them with row work between.

A task takes one matrix of the batch and a block of its rows. It packs the right operands from
wherever they lie, so transposes cost no kernel, and then works one tile of rows at a time. The
scores of an attention therefore never leave the cache, and memory grows linearly with its length.
"""

from tensorkiln import ops
from tensorkiln.graph import Value, unvisited
from tensorkiln.kernels.epilogue import finish_tile
from tensorkiln.kernels.group import Group
from tensorkiln.kernels.reader import Reader, Source
from tensorkiln.kernels.rows import RowProgram
from tensorkiln.kernels.sweep import sweep, write
from tensorkiln.kernels.tile import Panels, Rows, RowTiles, TileRange, multiply_tile
from tensorkiln.loop import Literal, Pointer
from tensorkiln.symbolic import Condition, Dim, Index, ceil_div, flatten, product, unflatten

_TILES_PER_BLOCK = 44


def batch_matmul_kernel(group: Group, result: Value) -> None:
    k, matrices = group.k, result.shape[:-2]
    values = [node.results[0] for node in unvisited([result])]
    products = [value for value in values if isinstance(value.op, ops.BatchMatmul)]
    vectors = max(_panel_width(group, each) // group.lanes(each.dtype) for each in products)
    tiles = RowTiles.fitting(group, result.shape[-2], vectors)
    blocks = ceil_div(tiles.count, _TILES_PER_BLOCK)
    work = sum(each.type.size * each.operands[0].shape[-1] for each in products) // 2
    task = k.task(product(matrices) * blocks, work)
    batch = unflatten(k.index("matrix", task // blocks, product(matrices) - 1), matrices)

    *earlier, last = [_Product(group, each, batch, tiles.tallest) for each in products]
    with TileRange.share(k, tiles.count, blocks, task % blocks).each(k, tiles) as (_, rows):
        scores = earlier[0].into_scratch(rows) if earlier else None
        last.into_output(rows, scores)


def _panel_width(group: Group, value: Value) -> int:
    return group.target.panel_width(value.dtype, value.shape[-1])


class _Scores:
    """The rows of a product that belong to the current tile."""

    def __init__(self, value: Value, pointer: Pointer, stride: Dim) -> None:
        self.value, self.pointer, self.stride = value, pointer, stride

    def source(self, group: Group, row: Dim) -> Source:
        return lambda at, span: Reader(group).load(self.pointer, row * self.stride + at[-1], span)


class _Product:
    def __init__(self, group: Group, value: Value, batch: Index, tallest: int) -> None:
        self.group, self.k, self.value, self.batch = group, group.k, value, batch
        self.tallest, self.width = tallest, _panel_width(group, value)
        self.depth, self.columns = value.operands[1].shape[-2:]
        self.panel_count = ceil_div(self.columns, self.width)
        lanes = group.lanes(value.dtype)
        self.left_stride = ceil_div(self.depth, lanes) * lanes
        self.left = self.k.scratch("left", value.dtype, tallest * self.left_stride)
        self.right = self.k.scratch(
            "right", value.dtype, self.panel_count * self.depth * self.width
        )
        self._pack_right()

    def into_scratch(self, rows: Rows) -> _Scores:
        stride = self.panel_count * self.width
        scores = self.k.scratch("scores", self.value.dtype, self.tallest * stride)
        self._prepare_left(rows, None)
        with self.k.loop(self.panel_count, "panel") as panel:
            self._multiply(rows, panel, scores, panel * self.width, stride)
        return _Scores(self.value, scores, stride)

    def into_output(self, rows: Rows, scores: _Scores | None) -> None:
        sums = self.k.local("tile", self.value.dtype, self.tallest * self.width)
        self._prepare_left(rows, scores)
        with self.k.loop(self.panel_count, "panel") as panel:
            self._multiply(rows, panel, sums, 0, self.width)
            finish_tile(
                self.group, self.value, sums, self.batch, rows, panel * self.width, self.width
            )

    def _pack_right(self) -> None:
        k, reader, width = self.k, Reader(self.group), self.width
        lanes, panel_size = self.group.lanes(self.value.dtype), self.depth * width
        with k.loop(self.depth, "d") as depth:
            with k.when(Condition.at_most(1, self.columns % width)):
                last = (self.panel_count - 1) * panel_size + depth * width
                for at in range(0, width, lanes):
                    k.store(self.right, last + at, Literal(self.value.dtype, lanes, 0))
            for step in sweep(k, self.columns, lanes):
                element = reader.read(
                    self.value.operands[1], (*self.batch, depth, step.column), step.span
                )
                offset = step.column // width * panel_size + depth * width + step.column % width
                write(k, self.right, offset, element, step.span)

    def _prepare_left(self, rows: Rows, scores: _Scores | None) -> None:
        k, leading = self.k, self.value.shape[:-1]
        with k.loop(rows.height, "r") as offset:
            row = k.index("row", rows.start + offset, leading[-1] - 1)
            given = {scores.value: scores.source(self.group, offset)} if scores else {}
            start = offset * self.left_stride
            RowProgram(self.group, self.value.operands[0], product(leading), given).run(
                flatten((*self.batch, row), leading),
                lambda step, value: write(k, self.left, start + step.column, value, step.span),
            )

    def _multiply(self, rows: Rows, panel: Dim, sums: Pointer, start: Dim, stride: Dim) -> None:
        multiply_tile(
            self.group,
            lambda row, depth: self.k.load(self.left, row * self.left_stride + depth),
            Panels(self.right, [panel * self.depth * self.width], self.depth, self.width),
            rows.height,
            lambda row: (sums, start + row * stride),
        )
