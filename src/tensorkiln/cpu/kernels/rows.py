"""Pointwise work and reductions along rows: activations, softmax, norms, copies, embeddings."""

from functools import partial

from tensorkiln import ops
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.combining import is_short
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr
from tensorkiln.codegen.places import keeps_order, row_width
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import VectorStep, part_length, sweep
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.directions import best_axes, index_along
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.row_program import RowProgram
from tensorkiln.cpu.kernels.transposing import write_turned
from tensorkiln.graph import Value
from tensorkiln.symbolic import (
    Dim,
    ceil_div,
    maximum,
    minimum,
    product,
    provably_le,
    round_up,
    typical,
    unflatten,
)

_ELEMENTS_PER_TASK = 4096
_FEWEST_TO_TURN = 1024


@generates(ops.Sample, Role.STORED, Role.STORED_BEHIND_VIEWS)
def sample_kernel(context: KernelContext, _: Value) -> None:
    rows_kernel(context)


def rows_kernel(context: KernelContext) -> None:
    if not context.is_partial:
        context.result = ops.unreshaped(context.result)
    result, values = context.result, [node.results[0] for node in context.body.nodes]
    reductions = list(filter(ops.reduces_rows, values))
    may_turn = context.lanes(result.dtype) > 1 and not provably_le(
        result.type.size, _FEWEST_TO_TURN
    )
    if reductions:
        rows = reductions[0].type.size
        are_short = all(is_short(row_width(x.operands[0], rows)) for x in reductions)
        ends = (at for at in range(result.rank + 1) if product(result.shape[:at]) == rows)
        if may_turn and are_short and is_short(row_width(result, rows)) and (end := next(ends, 0)):
            return _across(context, values, range(end))
    elif all(map(keeps_order, values)):
        rows = 1
    elif may_turn:
        if product(result.shape[(axes := best_axes(context, result)).stop :]) != 1:
            return _across(context, values, axes)
        rows = product(result.shape[: axes.start])
    else:
        rows = product([size for size in result.shape if size != 1][:-1])
    return _by_rows(context, values, rows)


def _across(context: KernelContext, values: list[Value], axes: range) -> None:
    """Vectors run along these axes, and are turned on their way to the result."""
    k, result, shape = context.k, context.result, context.result.shape
    size, inner = product(shape[axes.start : axes.stop]), product(shape[axes.stop :])
    most = round_up(ceil_div(_ELEMENTS_PER_TASK, typical(inner)), 64)
    counts = product(shape[: axes.start]), ceil_div(size, most)
    task = unflatten(k.task(product(counts), result.type.size * len(values)), counts)
    outer, part = (k.index("part", at, count - 1) for at, count in zip(task, counts))

    def read(reader: Reader, place: Dim, step: VectorStep) -> Expr:
        return reader.read(result, index_along(shape, axes, outer, step.column, place), step.span)

    start, length = part * most, part_length(k, size, part * most, most)
    if inner == 1 or context.is_partial:
        with k.loop(inner, "r") as place:
            for step in sweep(k, size, context.lanes(result.dtype), start, length):
                element = read(Reader(context), place, step)
                context.write((outer * size + step.column) * inner + place, element, step.span)
    else:
        into = Matrix(context.output, (outer * size + start) * inner, inner)
        write_turned(context, read, into, inner, size, start, length)


def _by_rows(context: KernelContext, values: list[Value], rows: Dim) -> None:
    k, result, reductions = context.k, context.result, list(filter(ops.reduces_rows, values))
    width = row_width(result, rows)
    longest = maximum(1, width, *(row_width(each.operands[0], rows) for each in reductions))
    work = rows * longest * sum(not isinstance(x.op, ops.View) for x in values)

    def store(first: Dim, offset: Dim, step: VectorStep, element: Expr) -> None:
        context.write((first + offset) * width + step.column, element, step.span)

    elements = context.scaled("task_elements", _ELEMENTS_PER_TASK)
    if rows == 1 and not reductions:
        start = k.task(ceil_div(width, elements), work) * elements
        length = part_length(k, width, start, elements)
        RowProgram(context, result, rows, 1).run(1, lambda _: 0, partial(store, 0), start, length)
        return
    per_task = maximum(minimum(elements // longest, rows), 1)
    first = k.task(ceil_div(rows, per_task), work) * per_task
    RowProgram(context, result, rows, per_task).run(
        part_length(k, rows, first, per_task),
        lambda offset: k.index("row", first + offset, rows - 1),
        partial(store, first),
    )
