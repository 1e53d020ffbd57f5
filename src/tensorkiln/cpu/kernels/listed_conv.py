"""Bytes times bytes, exactly, on an instruction whose sums have only 16 bits.

`cpu.passes.bundles` has sorted the steps in depth into bundles that cannot overflow. A bundle is
summed in 16 bits, and only then widened. Each strip of columns has its own list of them.
"""

from tensorkiln.base.dtypes import INT32, INT64
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, Pointer, Var
from tensorkiln.codegen.loop.expressions import add_product, cast, operate, splat
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.blocking import Blocked, Task
from tensorkiln.cpu.kernels.epilogue import finish_tile
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import Left, RowTiles, heights
from tensorkiln.cpu.ops.words import BUNDLES, ListedConv
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, ceil_div, minimum, product
from tensorkiln.targets.products import PAIRS

_STRIPS_PER_PANEL = 4
_ONES = 0x10001


@generates(ListedConv, Role.BY_BAND, Role.STORED)
def listed_conv_kernel(context: KernelContext, result: Value) -> None:
    _ListedConv(context, result).generate()


class _ListedConv(Blocked):
    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, ListedConv)
        self.op, self.lanes = result.op, context.lanes(INT32)
        self.weights, self.places, self.bounds = (context.inputs[x] for x in result.operands[1:])
        self.entries, self.strips = (
            result.operands[1].shape[0],
            ceil_div(self.op.outputs, self.lanes),
        )
        width = self.lanes * minimum(self.strips, _STRIPS_PER_PANEL)
        panel_count = self.op.groups * ceil_div(self.op.outputs, width)
        panels = panel_count, self.op.runs(result.operands[0].shape[-1]) * self.op.run_steps, width
        super().__init__(
            context, result, panels, RowTiles.fitting(context, product(result.shape[:-1]), 1)
        )

    def multiply(self, task: Task) -> None:
        k, tiles, per_group = self.k, self.tiles, self.panels_per_group
        sums = Matrix(k.local("tile", INT32, tiles.tallest * self.width), 0, self.width)
        first = task.panel // per_group * self.strips + task.panel % per_group * _STRIPS_PER_PANEL
        with task.tiles.each(k, tiles) as (_, rows):
            left = task.band.reader(rows, tiles.tallest, 0)
            for height in heights(k, rows.height):
                with k.loop(ceil_div(task.columns.length, self.lanes), "strip") as strip:
                    self._strip(first + strip, left, height, sums.from_(0, strip * self.lanes))
            finish_tile(self.context, self.result, sums, (), rows, task.columns)

    def _strip(self, number: Dim, left: Left, height: int, sums: Matrix) -> None:
        k, at = self.k, number * len(BUNDLES)
        totals = [k.variable(Literal(INT32, self.lanes, 0), "sum") for _ in range(height)]
        for kind, size in enumerate(BUNDLES):
            start, end = (self._read(self.bounds, at + kind + x, self.entries) for x in (0, 1))
            with k.loop(k.index("count", end - start, self.entries) // size, "k") as bundle:
                self._bundle([start + bundle * size + x for x in range(size)], left, totals)
        for row, total in enumerate(totals):
            k.store(sums.pointer, sums.offset(row, 0), total)

    def _bundle(self, entries: list[Dim], left: Left, totals: list[Var]) -> None:
        k, depths = self.k, [self._depth(entry) for entry in entries]
        weights = [k.let(k.load(self.weights, x * self.lanes, self.lanes)) for x in entries]
        for row, total in enumerate(totals):
            data = [splat(left(row, depth), self.lanes) for depth in depths]
            pairs: Expr = k.let(operate("bytes_to_pairs", data[0], weights[0]))
            for each in zip(data[1:], weights[1:]):
                pairs = k.let(add_product(self.op.instruction, pairs, *each))
            k.assign(total, add_product(PAIRS, total, pairs, Literal(INT32, self.lanes, _ONES)))

    def _depth(self, entry: Dim) -> Dim:
        steps, runs = self.op.run_steps, self.depth // self.op.run_steps
        run = self._read(self.places, 2 * entry, runs - 1)
        return run * steps + self._read(self.places, 2 * entry + 1, steps - 1)

    def _read(self, table: Pointer, at: Dim, most: Dim) -> Dim:
        return most and self.k.index("listed", cast(self.k.load(table, at), INT64), most)
