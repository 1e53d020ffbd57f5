"""Rows times a matrix that comes as an input, and so could not be packed when compiling.

For many rows, a task packs its panel into the cache. Few rows read the matrix as it lies, once.
"""

from itertools import product

from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import add_product, fold, splat
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import VectorStep, chunks, or_else, part_length, sweep
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.dense import Product
from tensorkiln.cpu.kernels.epilogue import Columns, finish_tile
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.packing import Packing
from tensorkiln.cpu.kernels.tile import Rows, zero
from tensorkiln.cpu.kernels.transposing import is_stored_by_columns
from tensorkiln.cpu.ops.packed import UnpackedConv, UnpackedDense
from tensorkiln.graph import Input, Value, unvisited
from tensorkiln.symbolic import Dim, Index, ceil_div, even_part, minimum, round_up, typical
from tensorkiln.targets import MultiplyAdd

_COLUMNS_AT_ONCE, _ROWS_AT_ONCE = 4, 8
"""Each is a stream from memory."""
_STRIP_OF_COLUMNS, _WIDEST_STRIP_OF_ROWS = 32, 1024


@generates(UnpackedDense, Role.STORED_ROWS, Role.BY_ELEMENT)
@generates(UnpackedConv, Role.BY_BAND, Role.BY_ELEMENT)
def unpacked_kernel(context: KernelContext, result: Value) -> None:
    _Unpacked(context, result).generate()


class _Unpacked(Product):
    def __init__(self, context: KernelContext, result: Value) -> None:
        self.data, self.weights = result.operands
        (depth, columns), self.lanes = self.weights.shape, context.lanes(result.dtype)
        width = context.target.panel_width(result.dtype, columns)
        panels = ceil_div(columns, width), depth, width
        super().__init__(context, result, panels, MultiplyAdd.plain(result.dtype))
        self.is_turned = is_stored_by_columns(self.weights)
        half = min(ceil_div(typical(columns), 2), _WIDEST_STRIP_OF_ROWS)
        wide = round_up(even_part(typical(columns), half), self.lanes)
        self.strip_width = _STRIP_OF_COLUMNS if self.is_turned else wide

    def part_of_panel(
        self, number: Dim, first: Dim, depth: Dim, deepest: Dim
    ) -> tuple[Matrix, Matrix | None]:
        """Stored by columns, the next panel is the memory that follows this one."""
        k, width = self.k, self.width
        panel = Matrix(k.scratch("panel", self.result.dtype, deepest * width), 0, width)
        left, columns = number * width, part_length(k, self.columns, number * width, width)
        Packing(
            context=self.context,
            value=self.weights,
            into=panel,
            top=first,
            depth=depth,
            left=left,
            columns=columns,
        ).run()
        source = next(x.results[0] for x in unvisited([self.weights]) if isinstance(x.op, Input))
        stored = Matrix(self.context.inputs[source], 0, width)
        before_next = stored.from_((number + 1) * self.depth + first - depth, 0)
        return panel, before_next if self.is_turned else None

    def most_streamed(self, result: Value, tallest: int) -> int:
        return 0 if isinstance(result.op, UnpackedConv) else super().most_streamed(result, tallest)

    def strips(self, height: int) -> Dim:
        return ceil_div(self.columns, self.strip_width)

    def stream(self, height: int, strip: Dim) -> None:
        k, width = self.k, self.strip_width
        sums = Matrix(k.scratch("sums", self.result.dtype, height * width), 0, width)
        columns = Columns.of_panel(k, self.columns, strip, width)
        (self._dot_columns if self.is_turned else self._add_rows)(height, columns, sums)
        unrolled = Columns(columns.start, columns.length, min(width, self.width))
        finish_tile(self.context, self.result, sums, (), Rows(0, height), unrolled)

    def _dot_columns(self, height: int, columns: Columns, sums: Matrix) -> None:
        k, last = self.k, self.columns - 1
        count = _COLUMNS_AT_ONCE if height * _COLUMNS_AT_ONCE < self.context.target.registers else 2
        with k.loop(ceil_div(columns.length, count), "c") as number:
            first = columns.start + number * count
            places = [k.index("column", minimum(first + at, last), last) for at in range(count)]
            totals = {
                at: k.variable(Literal(self.result.dtype, self.lanes, 0), "sum")
                for at in product(range(height), range(count))
            }
            for step in sweep(k, self.depth, self.lanes):
                rows = [self._vector(self.data, (row, step.column), step) for row in range(height)]
                for at, column in enumerate(places):
                    weights = self._vector(self.weights, (step.column, column), step)
                    for row, x in enumerate(rows):
                        k.assign(
                            totals[row, at],
                            add_product(self.instruction, totals[row, at], x, weights),
                        )
            for (row, at), total in totals.items():
                k.store(sums.pointer, sums.offset(row, number * count + at), fold("add", total))

    def _add_rows(self, height: int, columns: Columns, sums: Matrix) -> None:
        k, lanes, reader = self.k, self.lanes, Reader(self.context)
        zero(self.context, sums, height)
        with chunks(k, self.depth, _ROWS_AT_ONCE) as (first, length):
            for step in sweep(k, self.columns, lanes, columns.start, columns.length):
                places = [sums.offset(row, step.first - columns.start) for row in range(height)]
                totals = [k.variable(k.load(sums.pointer, at, lanes), "sum") for at in places]
                with k.loop(length, "k", unrolled=length == _ROWS_AT_ONCE) as offset:
                    depth = k.index("depth", first + offset, self.depth - 1)
                    weights = self._vector(self.weights, (depth, step.column), step)
                    for row, total in enumerate(totals):
                        x = splat(reader.read(self.data, (row, depth)), lanes)
                        k.assign(total, add_product(self.instruction, total, x, weights))
                for at, total in zip(places, totals):
                    k.store(sums.pointer, at, total)

    def _vector(self, value: Value, at: Index, step: VectorStep) -> Expr:
        """Lanes beyond the end are zeros."""
        elements = Reader(self.context).read(value, at, step.span)
        return self.k.let(or_else(step, elements, Literal(value.dtype, self.lanes, 0)))
