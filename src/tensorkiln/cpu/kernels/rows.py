"""Pointwise work and reductions along rows: activations, softmax, norms, copies, embeddings."""

from functools import partial

from tensorkiln import ops
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr
from tensorkiln.codegen.places import keeps_order, row_width
from tensorkiln.codegen.sweep import VectorStep, part_length
from tensorkiln.cpu.kernels.row_program import RowProgram
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, ceil_div, maximum, minimum, product

_ELEMENTS_PER_TASK = 4096


def rows_kernel(context: KernelContext) -> None:
    k, result = context.k, context.result
    values = [node.results[0] for node in context.body.nodes]
    reductions = list(filter(ops.reduces_rows, values))
    rows = reductions[0].type.size if reductions else _natural_rows(result, values)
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


def _natural_rows(result: Value, values: list[Value]) -> Dim:
    """All elements form one row if each is read where it is written; else the last axis does."""
    if all(map(keeps_order, values)):
        return 1
    return product([size for size in result.shape if size != 1][:-1])
