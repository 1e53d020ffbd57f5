"""Pointwise work and reductions along rows: activations, softmax, norms, copies, embeddings."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from tensorkiln import ops
from tensorkiln.graph import Value, unvisited
from tensorkiln.kernels.group import Group
from tensorkiln.kernels.reader import LONGEST_SUM, Reader, Source
from tensorkiln.kernels.sweep import Span, Step, chunks, part_length, sweep, write
from tensorkiln.loop import Expr, Literal, Pointer
from tensorkiln.loop.expressions import first_lanes, fold, operate
from tensorkiln.scalars import identity_of
from tensorkiln.symbolic import Dim, Index, Shape, ceil_div, flatten, maximum, product, unflatten

_ELEMENTS_PER_TASK = 4096
_ACCUMULATORS = 4


def rows_kernel(group: Group) -> None:
    k, result = group.k, group.result
    values = [node.results[0] for node in group.body.nodes]
    reductions = list(filter(ops.reduces_rows, values))
    rows = reductions[0].type.size if reductions else _natural_rows(values)
    width = _width(result, rows)
    longest = maximum(1, *(_width(x, rows) for x in (result, *(r.operands[0] for r in reductions))))
    work = rows * longest * sum(not isinstance(x.op, ops.View) for x in values)
    program = RowProgram(group, result, rows, {})

    def store(row: Dim) -> Callable[[Step, Expr], None]:
        return lambda step, value: write(
            k, group.output, row * width + step.column, value, step.span
        )

    if rows == 1 and not reductions:
        start = k.task(ceil_div(width, _ELEMENTS_PER_TASK), work) * _ELEMENTS_PER_TASK
        program.run(0, store(0), start, part_length(k, width, start, _ELEMENTS_PER_TASK))
        return
    per_task = maximum(_ELEMENTS_PER_TASK // longest, 1)
    first = k.task(ceil_div(rows, per_task), work) * per_task
    with k.loop(part_length(k, rows, first, per_task)) as offset:
        row = k.index("row", first + offset, rows - 1)
        program.run(row, store(row))


def _natural_rows(values: list[Value]) -> Dim:
    """All elements form one row if each is read where it is written; else the last axis does."""
    if all(map(_keeps_order, values)):
        return 1
    return product([size for size in values[-1].shape if size != 1][:-1])


def _keeps_order(value: Value) -> bool:
    if isinstance(value.op, ops.Broadcast):
        return value.operands[0].type.size == 1
    return not value.operands or isinstance(value.op, ops.Map | ops.Cast | ops.Reshape)


def _row_axis(shape: Shape, rows: Dim) -> int | None:
    """The first axis inside a row, if rows end between two axes."""
    return next((axis for axis in range(len(shape) + 1) if product(shape[:axis]) == rows), None)


def _width(value: Value, rows: Dim) -> Dim:
    axis = _row_axis(value.shape, rows)
    return value.type.size // rows if axis is None else product(value.shape[axis:])


class RowProgram:
    """Computes one row of `result`: a sweep for each reduction in it, and a last for the row itself.

    A value that several sweeps need is kept in scratch by the first of them.
    """

    def __init__(
        self, group: Group, result: Value, rows: Dim, given: Mapping[Value, Source]
    ) -> None:
        self.group, self.k, self.result, self.rows = group, group.k, result, rows
        self.reader = Reader(group)
        self.reader.sources.update(given)
        self.values = [node.results[0] for node in unvisited([result], {x.node for x in given})]
        self.statistics = self._statistics()
        self.first_sweeps = self._first_sweeps_of_shared_values()

    def run(
        self, row: Dim, use: Callable[[Step, Expr], None], start: Dim = 0, length: Dim | None = None
    ) -> None:
        for value in self.statistics:
            found = self._reduce(value, row) if ops.reduces_rows(value) else self._read(value, row)
            self.reader.sources[value] = _always(self.k.let(found))
        lanes = self.group.lanes(self.result.dtype)
        self._keep_rows_during(None)
        for step in sweep(self.k, _width(self.result, self.rows), lanes, start, length):
            use(step, self._read(self.result, row, step))

    def _read(self, value: Value, row: Dim, step: Step = Step(0, None)) -> Expr:  # noqa: B008
        shape = value.shape
        if (axis := _row_axis(shape, self.rows)) is None:
            at = unflatten(row * _width(value, self.rows) + step.column, shape)
        else:
            at = unflatten(row, shape[:axis]) + unflatten(step.column, shape[axis:])
        return self.reader.read(value, at, step.span)

    def _reduce(self, value: Value, row: Dim) -> Expr:
        assert isinstance(value.op, ops.Reduce)
        k, combine, (x,) = self.k, value.op.combine, value.operands
        size, lanes = x.shape[value.op.axis], self.group.lanes(x.dtype)
        neutral = Literal(x.dtype, lanes, identity_of(combine, x.dtype))
        total = k.variable(neutral, "total")
        kept = self._keep_rows_during(value)
        with chunks(k, size, LONGEST_SUM) as (start, length):
            parts = [k.variable(neutral, "part") for _ in range(_ACCUMULATORS)]
            for step in sweep(k, size, lanes, start, length, _ACCUMULATORS):
                element, count = self._read(x, row, step), step.span.count if step.span else 1
                if count != lanes:
                    element = operate("select", first_lanes(count, lanes), element, neutral)
                k.assign(parts[step.slot], operate(combine, element, parts[step.slot]))
            halves = [operate(combine, *pair) for pair in (parts[:2], parts[2:])]
            k.assign(total, operate(combine, operate(combine, *halves), total))
        self.reader.sources.update(kept)
        return fold(combine, total)

    def _keep_rows_during(self, reduction: Value | None) -> dict[Value, Source]:
        """Have this sweep store the shared values that it meets first. Gives their later sources."""
        later = {}
        for value, first in self.first_sweeps.items():
            if first is reduction:
                kept = self.k.scratch("kept", value.dtype, _width(value, self.rows))
                self.reader.sources[value], later[value] = self._keeper(value, kept)
        return later

    def _keeper(self, value: Value, kept: Pointer) -> tuple[Source, Source]:
        def column(at: Index) -> Dim:
            if (axis := _row_axis(value.shape, self.rows)) is None:
                return flatten(at, value.shape) % _width(value, self.rows)
            return flatten(at[axis:], value.shape[axis:])

        def compute_and_keep(at: Index, span: Span | None) -> Expr:
            element = self.k.let(self.reader.compute(value, at, span))
            write(self.k, kept, column(at), element, span)
            return element

        return compute_and_keep, lambda at, span: self.reader.load(kept, column(at), span)

    def _statistics(self) -> list[Value]:
        """The reductions, and what follows from them at one number a row."""
        found: dict[Value, None] = {}
        for value in self.values:
            follows = value.type.size == self.rows and any(x in found for x in value.operands)
            if follows or ops.reduces_rows(value):
                found[value] = None
        return list(found)

    def _first_sweeps_of_shared_values(self) -> dict[Value, Value | None]:
        """A sweep is known by its reduction, and the last by `None`."""
        order = [*filter(ops.reduces_rows, self.values), None]
        needed: defaultdict[Value, set[int]] = defaultdict(set, {self.result: {len(order) - 1}})
        shared = {}
        for value in reversed(self.values):
            sweeps = needed[value]
            if value in self.statistics:
                sweeps = {order.index(value)} if value in order else set()
            elif len(sweeps) > 1 and value.operands and not isinstance(value.op, ops.View):
                sweeps = {min(sweeps)}
                if value.dtype.kind == "f" and value.type.size % self.rows == 0:
                    shared[value] = order[min(sweeps)]
            for operand in value.operands:
                needed[operand] |= sweeps
        return shared


def _always(value: Expr) -> Source:
    return lambda at, span: value
