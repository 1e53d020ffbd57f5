"""Many rows reduced to one, as in a global pool. A task holds a panel of columns in registers."""

from tensorkiln import ops
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, Pointer
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.codegen.reader import LONGEST_SUM, Reader
from tensorkiln.codegen.sweep import chunks, sweep
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.epilogue import Columns, finish_row
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, ceil_div, product, unflatten

_ROWS_AT_ONCE = 32
"""Few enough that their columns are still in the first-level cache for the panel's next vector."""


@generates(ops.Reduce, Role.BY_ELEMENT, when=ops.reduces_columns)
def columns_kernel(context: KernelContext, result: Value) -> None:
    assert isinstance(result.op, ops.Reduce)
    k, (x,), combine = context.k, result.operands, result.op.combine
    (*leading, rows, size), lanes = x.shape, context.lanes(x.dtype)
    width = context.target.panel_width(x.dtype, size)
    counts = (*leading, ceil_div(size, width))
    places = zip(unflatten(k.task(product(counts), x.type.size), counts), counts)
    *batch, panel = (k.index("part", at, count - 1) for at, count in places)
    columns = Columns.of_panel(k, size, panel, width)
    neutral = Literal(x.dtype, lanes, identity_of(combine, x.dtype))

    def fresh(name: str) -> Pointer:
        pointer = k.local(name, x.dtype, width)
        for at in range(0, width, lanes):
            k.store(pointer, at, neutral)
        return pointer

    def gather(into: Pointer, at: Dim, more: Expr) -> None:
        k.store(into, at, operate(combine, more, k.load(into, at, lanes)))

    totals = fresh("totals")
    with chunks(k, rows, LONGEST_SUM) as (start, count):
        parts = fresh("parts")
        with chunks(k, count, _ROWS_AT_ONCE) as (first, length):
            for step in sweep(k, size, lanes, columns.start, columns.length):
                part = k.variable(neutral, "part")
                with k.loop(length, "r") as offset:
                    at = (*batch, k.index("row", start + first + offset, rows - 1), step.column)
                    k.assign(part, operate(combine, Reader(context).read(x, at, step.span), part))
                gather(parts, step.first - columns.start, part)
        for column in range(0, width, lanes):
            gather(totals, column, k.load(parts, column, lanes))
    finish_row(context, result, Matrix(totals, 0, width), (*batch, 0), columns)
