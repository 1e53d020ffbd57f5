"""Products of two run-time tensors, and attention, which is two of them with row work between.

For attention a block takes some rows of one matrix through all three parts. Their scores stay in
shared memory if they fit, and otherwise in scratch, of which the cache holds what is in use.
"""

from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.loop import Expr, Pointer
from tensorkiln.codegen.places import column_in_row
from tensorkiln.codegen.reader import Source
from tensorkiln.cuda.kernel import WARP
from tensorkiln.cuda.kernels.context import GpuContext, generates
from tensorkiln.cuda.kernels.cores import Cores
from tensorkiln.cuda.kernels.epilogue import finish_element
from tensorkiln.cuda.kernels.operands import Operand, Piece, matrix_of
from tensorkiln.cuda.kernels.products import Products, tiled_launches
from tensorkiln.cuda.kernels.rows import Team, compute_row, reductions_in
from tensorkiln.cuda.kernels.tile import multiply_tile
from tensorkiln.cuda.kernels.tiling import Tiling
from tensorkiln.graph import Value, unvisited
from tensorkiln.symbolic import (
    Dim,
    Index,
    ceil_div,
    flatten,
    interval,
    minimum,
    product,
    round_up,
    typical,
    unflatten,
)

_TILINGS = {16: Tiling(16, 64, 16, 16), 32: Tiling(32, 64, 16, 32), 64: Tiling(64, 64, 32, 32)}
_MOST_SHARED_BYTES = 48 << 10
"""For rows. The operands of a product take as much again."""
_BLOCKS_PER_MULTIPROCESSOR = 4
_USUAL_LENGTH = 64


@generates(ops.BatchMatmul, Role.BY_ROW, Role.BY_ELEMENT, when=lambda value: value.dtype == FLOAT32)
def batch_matmul_kernel(context: GpuContext, result: Value) -> None:
    values = (node.results[0] for node in unvisited([result]))
    products = [value for value in values if isinstance(value.op, ops.BatchMatmul)]
    left, right = result.operands
    if len(products) > 1 or reductions_in(left, {}):
        return _Attention(context, products).generate()
    alone = Products(
        anchor=result,
        cores=Cores.of(context.precision),
        batch=result.shape[:-2],
        rows=result.shape[-2],
        columns=result.shape[-1],
        depth=left.shape[-1],
        operands=lambda at: (
            matrix_of(context, left, at),
            matrix_of(context, right, at, turned=True),
        ),
        place=lambda at, row, column: (*at, row, column),
    )
    return tiled_launches(context, alone)


@dataclass(frozen=True)
class _Held:
    """The block's rows of a value."""

    pointer: Pointer
    start: Dim
    pitch: Dim
    is_shared: bool

    def offset(self, row: Dim, column: Dim) -> Dim:
        return self.start + row * self.pitch + column


class _Attention:
    def __init__(self, context: GpuContext, products: list[Value]) -> None:
        self.context, self.products, self.cores = context, products, Cores.of(context.precision)
        *self.matrices, self.rows, _ = products[-1].shape
        count, rows = (typical(x, _USUAL_LENGTH) for x in (product(self.matrices), self.rows))
        enough = (n for n in (64, 32) if count * (rows // n) >= 2 * context.gpu.multiprocessors)
        self.tiling = _TILINGS[context.choose("block_rows", next(enough, 16), _TILINGS)]
        self.counts = (*self.matrices, ceil_div(self.rows, self.tiling.rows))

    def generate(self) -> None:
        """A limited number of blocks go through all rows, which limits their scratch."""
        items = product(self.counts)
        held = [*self.products[:-1], *filter(self._has_row_work, self._left_operands())]
        are_shared = (
            sum(interval(self._pitch(x))[1] for x in held) * self.tiling.rows * FLOAT32.itemsize
            <= _MOST_SHARED_BYTES
        )
        most = _BLOCKS_PER_MULTIPROCESSOR * self.context.gpu.multiprocessors
        blocks = items if are_shared else minimum(items, most)
        with self.context.launch(self.tiling.threads) as k:
            block = k.task(blocks, work=0)
            memory = {x: self._memory(x, are_shared, block, blocks) for x in held}
            with (
                k.loop(1 if are_shared else ceil_div(items, most), "turn") as turn,
                k.below(turn * most + block, items, "item") as item,
            ):
                places = zip(unflatten(item, self.counts), self.counts)
                *batch, down = (k.index("part", at, count - 1) for at, count in places)
                for each in self.products:
                    self._multiply(each, memory, tuple(batch), down * self.tiling.rows)

    def _left_operands(self) -> list[Value]:
        return [each.operands[0] for each in self.products]

    def _has_row_work(self, value: Value) -> bool:
        values = [node.results[0] for node in unvisited([value])]
        is_worked_on = any(ops.reduces_rows(x) or x in self.products for x in values)
        return is_worked_on and value not in self.products

    def _pitch(self, value: Value) -> Dim:
        return round_up(value.shape[-1], self.cores.piece)

    def _memory(self, value: Value, is_shared: bool, block: Dim, blocks: Dim) -> _Held:
        k, pitch = self.context.k, self._pitch(value)
        if is_shared:
            pitch = int(interval(pitch)[1])
            return _Held(k.shared("rows", FLOAT32, self.tiling.rows * pitch), 0, pitch, True)
        size = self.tiling.rows * pitch
        return _Held(k.scratch("rows", FLOAT32, blocks * size), block * size, pitch, False)

    def _multiply(self, value: Value, memory: dict[Value, _Held], batch: Index, top: Dim) -> None:
        context, k, (left, right) = self.context, self.context.k, value.operands
        if self._has_row_work(left):
            self._work_on_rows(left, memory, batch, top)
        first = (
            self._from_memory(left, memory[left], top)
            if left in memory
            else matrix_of(context, left, batch)
        )
        operands = first, matrix_of(context, right, batch, turned=True)

        def finish(row: Dim, column: Dim, total: Expr) -> None:
            if value is self.products[-1]:
                finish_element(context, value, (*batch, row, column), total)
            else:
                k.store(memory[value].pointer, memory[value].offset(row - top, column), total)

        with k.loop(ceil_div(value.shape[-1], self.tiling.columns), "across") as across:
            corner = top, across * self.tiling.columns
            multiply_tile(k, self.cores, self.tiling, operands, left.shape[-1], corner, finish)

    def _work_on_rows(
        self, value: Value, memory: dict[Value, _Held], batch: Index, top: Dim
    ) -> None:
        k, leading, warps = self.context.k, value.shape[:-1], self.tiling.threads // WARP
        with (
            k.loop(self.tiling.rows // warps) as turn,
            k.below(top + turn * warps + k.warp, self.rows, "row") as row,
        ):

            def scores(of: Value) -> Source:
                held = memory[of]
                return lambda at, _: k.load(
                    held.pointer, held.offset(row - top, column_in_row(of, product(leading), at))
                )

            def store(column: Dim, element: Expr) -> None:
                k.store(memory[value].pointer, memory[value].offset(row - top, column), element)

            given = {each: scores(each) for each in self.products[:-1]}
            compute_row(
                self.context,
                Team(k, WARP),
                value,
                product(leading),
                flatten((*batch, row), leading),
                store,
                given,
            )
        k.barrier()

    def _from_memory(self, value: Value, held: _Held, top: Dim) -> Operand:
        def piece(row: Dim, depth: Dim) -> Piece:
            return Piece(held.pointer, held.offset(row - top, depth))

        is_copied = not held.is_shared and value.shape[-1] % self.cores.piece == 0
        return Operand(
            rows=self.rows,
            element=lambda row, depth: self.context.k.load(
                held.pointer, held.offset(row - top, depth)
            ),
            piece=piece if is_copied else None,
        )
