"""Float32 rows times quantised weights.

Few rows unpack the weights in registers. For many rows a panel is widened once, into scratch,
and the usual tiles run on that. Both multiply by exactly the weights that the model means.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorkiln.base.dtypes import FLOAT32, INT32, UINT8
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import add_product, cast, fma, operate, splat
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import part_length
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.dense import Product
from tensorkiln.cpu.kernels.epilogue import Columns, finish_tile
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import Rows, zero
from tensorkiln.cpu.ops.blocks import PackedBlocks
from tensorkiln.graph import Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, ceil_div

_BYTES_PER_TASK = 8192
_BYTES_AHEAD = 2048
_FRACTION_BITS = 23


class Panels:
    """The weights of a `PackedBlocks`. Blocks are numbered through all panels."""

    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, PackedBlocks)
        self.context, self.k, self.op = context, context.k, result.op
        self._words, self._scales, *self._zeros = (context.inputs[x] for x in result.operands[1:])
        if self.op.half is not None:
            self._scales = replace(self._scales, dtype=self.op.half)
        self.count, self.blocks, self.width = concrete(result.operands[2].shape)
        self.lanes, self.words = context.lanes(FLOAT32), self.op.block // self.op.words.codes
        self.columns = range(0, self.width, self.lanes)
        self.has_whole_zeros = all(each.dtype == UINT8 for each in self._zeros)
        per_task = context.scaled("task_bytes", _BYTES_PER_TASK)
        self._per_strip = ceil_div(per_task, 4 * self.blocks * self.words * self.width)
        self.strips = ceil_div(self.count, self._per_strip)

    def in_strip(self, strip: Dim) -> Iterator[Dim]:
        k, first = self.k, strip * self._per_strip
        with k.loop(part_length(k, self.count, first, self._per_strip), "p") as offset:
            yield k.index("panel", first + offset, self.count - 1)

    def word(self, block: Dim, word: Dim, column: int) -> Expr:
        offset = (block * self.words + word) * self.width + column
        return self.k.load(self._words, offset, self.lanes)

    def scale(self, block: Dim, column: int) -> Expr:
        return self.k.load(self._scales, block * self.width + column, self.lanes)

    def zero(self, block: Dim, column: int) -> Expr:
        if self.op.zero is not None:
            return Literal(FLOAT32, self.lanes, self.op.zero)
        return cast(self.k.load(self._zeros[0], block * self.width + column, self.lanes), FLOAT32)

    def prefetch(self, block: Dim, blocks_ahead: int | None = None) -> None:
        target, size = self.context.target, self.words * self.width
        if not (target.vector_bytes and self.context.choose("prefetch", 1, [0])):
            return
        block += blocks_ahead or ceil_div(self.context.scaled("ahead", _BYTES_AHEAD), 4 * size)
        for offset in range(0, size, target.line_bytes // 4):
            self.k.prefetch(self._words, block * size + offset)
        for pointer in (self._scales, *self._zeros):
            for offset in range(0, self.width, target.line_bytes // pointer.dtype.itemsize):
                self.k.prefetch(pointer, block * self.width + offset)


def takes_floats(product: Value) -> bool:
    return isinstance(product.op, PackedBlocks) and not product.op.rounding


@generates(PackedBlocks, Role.STORED_ROWS, Role.STORED, when=takes_floats)
def blocks_kernel(context: KernelContext, result: Value) -> None:
    _FloatBlocks(context, result).generate()


class _FloatBlocks(Product):
    def __init__(self, context: KernelContext, result: Value) -> None:
        self.panels = panels = Panels(context, result)
        shape = panels.count, panels.blocks * panels.op.block, panels.width
        super().__init__(context, result, shape, panels.op.instruction)
        self.depth_unit = panels.op.block

    def most_streamed(self, result: Value, tallest: int) -> int:
        return 2

    def strips(self, height: int) -> Dim:
        return self.panels.strips

    def stream(self, height: int, strip: Dim) -> None:
        k, panels = self.k, self.panels
        for number in panels.in_strip(strip):
            sums = Matrix(k.local("tile", FLOAT32, height * self.width), 0, self.width)
            zero(self.context, sums, height)
            with k.loop(panels.blocks, "b") as block:
                panels.prefetch(number * panels.blocks + block)
                self._add_block(
                    number * panels.blocks + block, block * panels.op.block, height, sums
                )
            columns = Columns.of_panel(k, self.columns, number, self.width)
            finish_tile(self.context, self.result, sums, (), Rows(0, height), columns)

    def _add_block(self, block: Dim, first: Dim, height: int, sums: Matrix) -> None:
        """One row has two sums for each column, so that no FMA waits for the one before it."""
        k, panels, reader, ways = self.k, self.panels, Reader(self.context), 2 // height
        for column in panels.columns:
            parts = [k.variable(Literal(FLOAT32, panels.lanes, 0), "sum") for _ in range(2)]
            for step, depth, weights in self._centred(block, column):
                for row in range(height):
                    x = splat(
                        reader.read(self.result.operands[0], (row, first + depth)), panels.lanes
                    )
                    part = parts[row + step % ways]
                    k.assign(part, add_product(self.instruction, part, x, weights))
            for row, total in enumerate(parts if height == 2 else [parts[0] + parts[1]]):
                held = k.load(sums.pointer, sums.offset(row, column), panels.lanes)
                k.store(
                    sums.pointer,
                    sums.offset(row, column),
                    fma(total, panels.scale(block, column), held),
                )

    def part_of_panel(
        self, number: Dim, first: Dim, depth: Dim, deepest: Dim
    ) -> tuple[Matrix, None]:
        k, panels, size = self.k, self.panels, self.panels.op.block
        wide = Matrix(k.scratch("panel", FLOAT32, deepest * self.width), 0, self.width)
        with k.loop(depth // size, "b") as offset:
            block = number * panels.blocks + first // size + offset
            panels.prefetch(block, panels.blocks)
            for column in panels.columns:
                scale = k.let(panels.scale(block, column))
                for _, at, weights in self._centred(block, column):
                    k.store(wide.pointer, wide.offset(offset * size + at, column), weights * scale)
        return wide, None

    def _centred(self, block: Dim, column: int) -> Iterator[tuple[int, Dim, Expr]]:
        """Each code less its zero point, with its place in the word and in the block.

        A code becomes a float where it lies, under the exponent that makes its lowest bit count 1.
        """
        k, panels, words = self.k, self.panels, self.panels.op.words
        point = k.let(panels.zero(block, column))
        bases = {shift: 2.0 ** (_FRACTION_BITS - shift) for shift in range(0, 16, words.bits)}
        centres = {shift: k.let(point + base) for shift, base in bases.items()}
        with k.loop(panels.words, "w") as number:
            low = k.let(panels.word(block, number, column))
            halves = low, k.let(operate("shift_within", low, 16))
            for step, shift in enumerate(words.shifts):
                field = operate("bit_and", halves[shift // 16], words.mask << shift % 16)
                base = bases[shift % 16]
                real = operate(
                    "from_bits", operate("bit_or", field, int(np.float32(base).view(INT32)))
                )
                centred = (
                    real - centres[shift % 16] if panels.has_whole_zeros else real - base - point
                )
                yield step, number * words.codes + step, k.let(centred)
