"""Rows that are rounded to integers, times quantised weights.

A tile sums one block in integers, and then adds it, scaled, to its float32 sums. Where activations
have two planes of bytes, each plane counts as a row of the tile.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from typing import TypeAlias

from tensorkiln.base.dtypes import FLOAT32, INT8, INT16, INT32
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, Var
from tensorkiln.codegen.loop.expressions import add_product, cast, fma, fold, operate, splat
from tensorkiln.codegen.sweep import part_length, write
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.blocks import Panels, takes_floats
from tensorkiln.cpu.kernels.epilogue import Columns, finish_tile
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.row_program import RowProgram
from tensorkiln.cpu.kernels.tile import Rows, RowTiles, TileRange, heights, zero
from tensorkiln.cpu.ops.blocks import PackedBlocks, Rounding, RoundRows
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, ceil_div, interval, one_if_above, one_if_equal

_ROUNDER = 1.5 * 2**23
"""Adding it rounds a float, and leaves the whole number in the low bits."""
_ELEMENTS_PER_TASK = 4096
_DEEPEST_IN_PAIRS = 32
"""So many products of 4 bits and 8 fit two sums of 16 bits."""

Codes: TypeAlias = Callable[[Dim, Dim, int, int], Expr]
"""An operand for the instruction, from a block of the panel, a word, a step in it and a column."""


@generates(RoundRows, Role.BY_ROW, takes_epilogue=False)
def round_rows_kernel(context: KernelContext, result: Value) -> None:
    assert isinstance(result.op, RoundRows)
    k, op, (x,) = context.k, result.op.rounding, result.operands
    (rows, depth), kept = x.shape, k.scratch("real", FLOAT32, x.shape[1])
    per_task = ceil_div(_ELEMENTS_PER_TASK, depth)
    first = k.task(ceil_div(rows, per_task), x.type.size * 4) * per_task
    with k.loop(part_length(k, rows, first, per_task), "r") as offset:
        row = k.index("row", first + offset, rows - 1)
        RowProgram(context, x, rows, 1).run(
            1,
            lambda _: row,
            lambda _, step, element: write(k, kept, step.column, element, step.span),
        )
        with k.loop(depth // op.block, "b") as block:
            start = row * result.shape[1] + block * op.size
            _round_block(context, op, Matrix(kept, block * op.block, 0), start)


def _round_block(context: KernelContext, op: Rounding, real: Matrix, start: Dim) -> None:
    """A NaN reaches the product through the sum."""
    k, lanes = context.k, context.lanes(FLOAT32)
    counts = {at: min(lanes, op.block - at) for at in range(0, op.block, lanes)}
    parts = {at: k.let(k.load(real.pointer, real.start + at, lanes, n)) for at, n in counts.items()}
    peaks = reduce(partial(operate, "greater_of"), (operate("abs", x) for x in parts.values()))
    peak = k.let(operate("greater_of", fold("greater_of", peaks), 1e-30))
    factor, scale = k.let(operate("div", op.largest, peak)), k.let(peak * (1 / op.largest))
    shifted = {at: k.let(fma(x, factor, _ROUNDER)) for at, x in parts.items()}
    for at, each in shifted.items():
        whole = k.let(operate("to_bits", each))
        planes = operate("shift_within", whole + 128, 8), whole
        for number, plane in enumerate(planes[-op.planes :]):
            k.store(context.output, start + number * op.block + at, plane, counts[at])
    total = fold("add", reduce(Expr.__add__, (x - _ROUNDER for x in shifted.values())))
    for number, each in enumerate([scale, operate("neg", total * scale)]):
        place = start + op.planes * op.block + number * op.per_word
        k.store(context.output, place, operate("to_bits", each), op.per_word)


@generates(PackedBlocks, Role.STORED, when=lambda product: not takes_floats(product))
def rounded_blocks_kernel(context: KernelContext, result: Value) -> None:
    _RoundedBlocks(context, result).generate()


class _RoundedBlocks:
    def __init__(self, context: KernelContext, result: Value) -> None:
        self.context, self.k, self.result = context, context.k, result
        self.panels = panels = Panels(context, result)
        assert panels.op.rounding
        self.rounding, self.words = panels.op.rounding, panels.op.words
        self.instruction, self.rows = panels.op.instruction, result.shape[0]
        left, vectors = result.operands[0], len(panels.columns)
        self.left = Matrix(context.inputs[left], 0, left.shape[1])
        fitting = min((context.target.registers - vectors - 3) // vectors, 8)
        self.tiles = RowTiles(self.rows, fitting // self.rounding.planes)
        self.offset = 128 if (self.words.bits, self.instruction.data) == (8, INT8) else 0
        """What is taken from the codes, for an instruction that takes them to be signed."""

    def generate(self) -> None:
        k, panels, rows, tiles = self.k, self.panels, self.rows, self.tiles
        cached_rows = (
            self.context.target.cache_bytes
            // 2
            // self.left.pointer.dtype.itemsize
            // self.left.stride
        )
        blocks = ceil_div(tiles.count, ceil_div(cached_rows + 1, tiles.tallest))
        tasks = panels.strips * one_if_equal(rows, 1) + blocks * panels.count * one_if_above(
            rows, 1
        )
        task = k.task(tasks, self.result.type.size * panels.blocks * panels.op.block // 4)
        with k.when(Condition.equal(rows, 1)):
            for number in panels.in_strip(k.index("strip", task, panels.strips - 1)):
                self._tile(number, Rows(0, 1), partial(self._unpacked, number), panels.prefetch)
        if interval(rows)[1] > 1:
            with k.when(Condition.at_most(2, rows)):
                number = k.index("panel", task % panels.count, panels.count - 1)
                codes = self._widened(number)
                share = TileRange.share(k, tiles.count, blocks, task // panels.count)
                with share.each(k, tiles) as (_, some):
                    self._tile(number, some, codes, lambda _: None)

    def _unpacked(self, number: Dim, block: Dim, word: Dim, step: int, column: int) -> Expr:
        at = number * self.panels.blocks + block, word, column
        whole = self.k.remember(at, lambda: self.panels.word(*at))
        if self.words.steps == 1:
            return operate("bit_xor", whole, -0x7F7F7F80) if self.offset else whole
        shifted = operate("shift_within", whole, step * self.words.bits) if step else whole
        return operate("bit_and", shifted, self.words.mask)

    def _widened(self, number: Dim) -> Codes:
        """The panel is unpacked once for all tiles."""
        k, panels, steps = self.k, self.panels, self.words.steps
        wide = k.scratch("panel", INT32, panels.blocks * panels.words * steps * panels.width)

        def place(block: Dim, word: Dim, step: int, column: int) -> Dim:
            return ((block * panels.words + word) * steps + step) * panels.width + column

        with k.loop(panels.blocks, "b") as block:
            panels.prefetch(number * panels.blocks + block, panels.blocks)
            with k.loop(panels.words, "w") as word:
                for at in product(range(steps), panels.columns):
                    k.store(wide, place(block, word, *at), self._unpacked(number, block, word, *at))
        return lambda *at: k.load(wide, place(*at), panels.lanes)

    def _tile(self, number: Dim, rows: Rows, codes: Codes, fetch: Callable[[Dim], None]) -> None:
        k, panels, tallest = self.k, self.panels, int(interval(rows.height)[1])
        sums = Matrix(k.local("tile", FLOAT32, tallest * panels.width), 0, panels.width)
        zero(self.context, sums, tallest)
        for height in heights(k, rows.height):
            with k.loop(panels.blocks, "b") as block:
                fetch(number * panels.blocks + block)
                left = self.left.from_(rows.start, block * self.rounding.size)
                totals = self._integer_sums(left, height, partial(codes, block))
                self._add_scaled(totals, left, number * panels.blocks + block, sums)
        columns = Columns.of_panel(k, panels.op.columns, number, panels.width)
        finish_tile(self.context, self.result, sums, (), rows, columns)

    def _integer_sums(
        self, left: Matrix, height: int, codes: Callable[[Dim, int, int], Expr]
    ) -> dict[tuple[int, int], Expr]:
        """By row and column."""
        k, panels, planes = self.k, self.panels, range(self.rounding.planes)
        in_pairs = self.instruction.sums == INT16
        most = _DEEPEST_IN_PAIRS // self.words.codes if in_pairs else panels.words
        totals: dict[tuple[int, int], Expr] = {}
        for first in range(0, panels.words, most):
            parts = {
                at: k.variable(Literal(INT32, panels.lanes, 0), "sum")
                for at in product(range(height), planes, panels.columns)
            }
            with k.loop(min(most, panels.words - first), "w", unrolled=most <= 4) as word:
                self._add_word(parts, left, first + word, codes)
            for (row, plane, column), part in parts.items():
                whole, before = self._widened_sum(part, plane), totals.get((row, column))
                totals[row, column] = k.let(whole + before if before else whole)
        return totals

    def _add_word(
        self,
        parts: dict[tuple[int, int, int], Var],
        left: Matrix,
        word: Dim,
        codes: Callable[[Dim, int, int], Expr],
    ) -> None:
        k, words = self.k, self.words
        for step, ((row, plane, column), part) in product(range(words.steps), parts.items()):
            depth = plane * self.rounding.block + word * words.codes + step * words.at_once
            data = splat(k.load_word(left.pointer, left.offset(row, depth)), self.panels.lanes)
            weights = k.remember((codes, word, step, column), partial(codes, word, step, column))
            k.assign(
                part,
                add_product(
                    self.instruction, part, weights, k.remember(data, partial(k.let, data))
                ),
            )

    def _widened_sum(self, part: Expr, plane: int) -> Expr:
        weight = 256 ** (self.rounding.planes - 1 - plane)
        if self.instruction.sums == INT16:
            return operate("sum_pairs", part, weight * 0x10001)
        return part * weight if weight > 1 else part

    def _add_scaled(
        self, totals: dict[tuple[int, int], Expr], left: Matrix, block: Dim, sums: Matrix
    ) -> None:
        k, panels, rounding = self.k, self.panels, self.rounding

        def once(value: Expr) -> Expr:
            return k.remember(value, lambda: value)

        for (row, column), total in totals.items():
            floats = left.offset(row, rounding.planes * rounding.block)
            scale, excess = (
                once(splat(operate("from_bits", k.load_word(left.pointer, at)), panels.lanes))
                for at in (floats, floats + rounding.per_word)
            )
            point = once(panels.zero(block, column) - self.offset)
            real = fma(cast(total, FLOAT32), scale, once(point * excess))
            held = k.load(sums.pointer, sums.offset(row, column), panels.lanes)
            k.store(
                sums.pointer,
                sums.offset(row, column),
                fma(real, once(panels.scale(block, column)), held),
            )
