"""Computes rows of a value: one sweep for each reduction in it, and a last for the rows themselves.

Each sweep goes over a few rows before the next begins. Rows are independent, so the CPU overlaps
the long chain at the end of one (fold the lanes, divide, take a root) with the start of the next.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from tensorkiln import ops
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.combining import LONGEST_SUM
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import fold, operate
from tensorkiln.codegen.places import column_in_row, index_in_row, row_width
from tensorkiln.codegen.reader import Reader, Source
from tensorkiln.codegen.sweep import Span, VectorStep, chunks, or_else, sweep, write
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.graph import Value, unvisited
from tensorkiln.symbolic import Dim, Index, typical

_ACCUMULATORS = 4
_MOST_UNROLLED = 12

Store: TypeAlias = Callable[[Dim, VectorStep, Expr], None]
"""Takes a row's place among those that are run together, and a piece of that row."""


class RowProgram:
    def __init__(
        self,
        context: KernelContext,
        result: Value,
        rows: Dim,
        most: Dim,
        given: Mapping[Value, Matrix] | None = None,
    ) -> None:
        """All values split into `rows` rows. At `most` are run at once; `given` holds them."""
        self.context, self.k, self.result, self.rows, self.most = (
            context,
            context.k,
            result,
            rows,
            most,
        )
        self.kept = dict(given or {})
        self.values = [x.results[0] for x in unvisited([result], {x.node for x in self.kept})]
        self.reductions = list(filter(ops.reduces_rows, self.values))
        self.statistics = self._statistics()
        self.shared = self._shared_values()

    def run(
        self,
        count: Dim,
        row_at: Callable[[Dim], Dim],
        store: Store,
        start: Dim = 0,
        length: Dim | None = None,
    ) -> None:
        """Store rows `row_at(0)` to `row_at(count - 1)`, or the given columns of them."""
        for number, reduction in enumerate(self.reductions):
            with self._each_row(count, row_at, number) as row:
                row.reduce(reduction)
                for value in self._needed_after(number):
                    row.keep_statistic(value, self._scratch(value))
        with self._each_row(count, row_at, len(self.reductions)) as row:
            lanes = self.context.lanes(self.result.dtype)
            for step in sweep(self.k, row_width(self.result, self.rows), lanes, start, length):
                store(row.offset, step, row.read(self.result, step))

    @contextmanager
    def _each_row(self, count: Dim, row_at: Callable[[Dim], Dim], number: int) -> Iterator["_Row"]:
        with self.k.loop(count, "r") as offset:
            row = _Row(self.context, self.rows, row_at(offset), offset)
            for value, kept in self.kept.items():
                row.find_in(value, kept)
            for value in (value for value, first in self.shared.items() if first == number):
                row.keep_in(value, self._scratch(value))
            yield row

    def _scratch(self, value: Value) -> Matrix:
        width = row_width(value, self.rows)
        self.kept[value] = Matrix(self.k.scratch("kept", value.dtype, self.most * width), 0, width)
        return self.kept[value]

    def _statistics(self) -> dict[Value, int]:
        """The values of one number a row, each with the sweep after which it is known."""
        found = {reduction: number for number, reduction in enumerate(self.reductions)}
        for value in self.values:
            earlier = [found[operand] for operand in value.operands if operand in found]
            if earlier and value.type.size == self.rows:
                found.setdefault(value, max(earlier))
        return found

    def _needed_after(self, number: int) -> list[Value]:
        """The statistics of a sweep that something beyond it reads."""
        later = [value for value in self.values if self.statistics.get(value) != number]
        read = {self.result, *(operand for value in later for operand in value.operands)}
        return [
            value for value, known in self.statistics.items() if known == number and value in read
        ]

    def _shared_values(self) -> dict[Value, int]:
        """Values that several sweeps need, each with the first, which keeps it for the others."""
        needed: defaultdict[Value, set[int]] = defaultdict(set)
        needed[self.result].add(len(self.reductions))
        shared = {}
        for value in reversed(self.values):
            sweeps = needed[value]
            if value in self.statistics:
                sweeps = {self.statistics[value]} if value in self.reductions else set()
            elif len(sweeps) > 1 and value.operands and not isinstance(value.op, ops.View):
                sweeps = {min(sweeps)}
                if value.dtype.kind == "f" and value.type.size % self.rows == 0:
                    shared[value] = min(sweeps)
            for operand in value.operands:
                needed[operand] |= sweeps
        return shared


class _Row:
    """One row during one sweep. `offset` is its place among the rows that are run together."""

    def __init__(self, context: KernelContext, rows: Dim, number: Dim, offset: Dim) -> None:
        self.context, self.k, self.reader = context, context.k, Reader(context)
        self.rows, self.number, self.offset = rows, number, offset

    def read(self, value: Value, step: VectorStep) -> Expr:
        at = index_in_row(value, self.rows, self.number, step.column)
        return self.reader.read(value, at, step.span)

    def find_in(self, value: Value, kept: Matrix) -> None:
        if kept.stride == 1:
            statistic = self.k.let(self.k.load(kept.pointer, kept.offset(self.offset, 0)))
            self.reader.sources[value] = _always(statistic)
            return
        self.reader.sources[value] = lambda at, span: self.reader.load(
            kept.pointer, self._place(value, kept, at), span
        )

    def keep_in(self, value: Value, kept: Matrix) -> None:
        def compute_and_keep(at: Index, span: Span | None) -> Expr:
            element = self.k.let(self.reader.compute(value, at, span))
            write(self.k, kept.pointer, self._place(value, kept, at), element, span)
            return element

        self.reader.sources[value] = compute_and_keep

    def keep_statistic(self, value: Value, kept: Matrix) -> None:
        self.k.store(
            kept.pointer, kept.offset(self.offset, 0), self.read(value, VectorStep(0, None))
        )

    def reduce(self, value: Value) -> None:
        assert isinstance(value.op, ops.Reduce)
        k, combine, (x,) = self.k, value.op.combine, value.operands
        size, lanes = x.shape[value.op.axis], self.context.lanes(x.dtype)
        neutral = Literal(x.dtype, lanes, identity_of(combine, x.dtype))
        if lanes > 1 and combine in ("max", "min") and size in range(1, _MOST_UNROLLED * lanes + 1):
            steps = sweep(k, size, lanes, unroll=max(typical(size) // lanes, 1))
            total = _tree(
                combine, [k.let(or_else(each, self.read(x, each), neutral)) for each in steps]
            )
        else:
            total = running = k.variable(neutral, "total")
            with chunks(k, size, LONGEST_SUM) as (start, length):
                parts = [k.variable(neutral, "part") for _ in range(_ACCUMULATORS)]
                for step in sweep(k, size, lanes, start, length, _ACCUMULATORS):
                    element = or_else(step, self.read(x, step), neutral)
                    k.assign(parts[step.slot], operate(combine, element, parts[step.slot]))
                k.assign(running, operate(combine, _tree(combine, parts), running))
        self.reader.sources[value] = _always(k.let(fold(combine, total)))

    def _place(self, value: Value, kept: Matrix, at: Index) -> Dim:
        return kept.offset(self.offset, column_in_row(value, self.rows, at))


def _tree(combine: str, parts: Sequence[Expr]) -> Expr:
    half = len(parts) // 2
    return (
        operate(combine, _tree(combine, parts[:half]), _tree(combine, parts[half:]))
        if half
        else parts[0]
    )


def _always(value: Expr) -> Source:
    return lambda at, span: value
