"""Copies a right operand into panels while a kernel runs, from wherever it lies."""

from dataclasses import dataclass

from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop.expressions import splat
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import chunks, sweep
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import zero
from tensorkiln.cpu.kernels.transposing import is_stored_by_columns, transpose_in_place
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, Index, ceil_div, minimum

_PACKED_DEPTH = 16


@dataclass(frozen=True, kw_only=True)
class Packing:
    """Of one matrix of a batch, `depth` rows from `top` on and `columns` from `left` on."""

    context: KernelContext
    value: Value
    into: Matrix
    """Its stride is the width of a panel."""
    depth: Dim
    columns: Dim
    batch: Index = ()
    top: Dim = 0
    left: Dim = 0

    def run(self) -> None:
        width, lanes = self.into.stride, self.context.lanes(self.value.dtype)
        with self.context.k.when(Condition.at_most(1, self.columns % width)):
            last = ceil_div(self.columns, width) - 1
            zero(self.context, self.into.from_(last * self.depth, 0), self.depth)
        if lanes > 1 and is_stored_by_columns(self.value):
            self._turned(lanes)
        else:
            self._plainly(lanes)

    def _place(self, row: Dim, column: Dim) -> Dim:
        width, column = self.into.stride, column - self.left
        return self.into.offset(column // width * self.depth + row - self.top, column % width)

    def _plainly(self, lanes: int) -> None:
        """In square pieces, which use whole cache lines whichever way the operand is stored."""
        k, reader, (rows, size) = self.context.k, Reader(self.context), self.value.shape[-2:]
        with chunks(k, self.depth, _PACKED_DEPTH) as (first, length):
            for step in sweep(k, size, lanes, self.left, self.columns):
                with k.loop(length, "d") as offset:
                    row = k.index("depth", self.top + first + offset, rows - 1)
                    element = reader.read(self.value, (*self.batch, row, step.column), step.span)
                    stored = (splat(element, lanes), step.span.count) if step.span else (element,)
                    k.store(self.into.pointer, self._place(row, step.first), *stored)

    def _turned(self, lanes: int) -> None:
        """The last column pads a square."""
        k, (rows, size) = self.context.k, self.value.shape[-2:]
        square = k.local("square", self.value.dtype, lanes * lanes)
        with k.loop(ceil_div(self.columns, lanes), "c") as number:
            first = self.left + number * lanes
            for step in sweep(k, rows, lanes, self.top, self.depth):
                with k.loop(lanes, "r", unrolled=True) as row:
                    column = k.index("column", minimum(first + row, size - 1), size - 1)
                    at = (*self.batch, step.column, column)
                    element = Reader(self.context).read(self.value, at, step.span)
                    k.store(square, row * lanes, splat(element, lanes))
                transpose_in_place(k, square, lanes)
                count = step.span.count if step.span else 1
                with k.loop(count, "d", unrolled=count == lanes) as row:
                    place = self._place(step.first + row, first)
                    k.store(self.into.pointer, place, k.load(square, row * lanes, lanes))
