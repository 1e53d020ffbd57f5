"""Many rows reduced to one, as in a global pool. A task takes a panel of columns."""

from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.combining import LONGEST_SUM
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, Pointer
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import chunks, sweep
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.epilogue import Columns, finish_row
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.graph import Value
from tensorkiln.symbolic import (
    Dim,
    Index,
    ceil_div,
    even_part,
    product,
    provably_le,
    round_up,
    typical,
    unflatten,
)

_ROWS_AT_ONCE = 8
"""Each is a stream from memory."""
_WIDEST = 256
_FEWEST_ROWS = 9


def _takes_many_rows(value: Value) -> bool:
    assert isinstance(value.op, ops.Reduce)
    (x,), axis = value.operands, value.op.axis
    return (
        axis < x.rank - 1 and x.shape[-1] != 1 and not provably_le(x.shape[axis], _FEWEST_ROWS - 1)
    )


def panel_task(context: KernelContext, result: Value) -> tuple[Index, Columns]:
    """Each task takes some columns of one row of a reduction's result."""
    k, (*leading, size), lanes = context.k, result.shape, context.lanes(result.operands[0].dtype)
    share = typical(size) if typical(product(leading)) > 1 else ceil_div(typical(size), 2)
    width = round_up(even_part(share, _WIDEST), lanes) if lanes > 1 else 2
    counts = (*leading, ceil_div(size, width))
    places = zip(unflatten(k.task(product(counts), result.operands[0].type.size), counts), counts)
    *row, panel = (k.index("part", at, count - 1) for at, count in places)
    return tuple(row), replace(Columns.of_panel(k, size, panel, width), is_unrolled=False)


@generates(ops.Reduce, Role.BY_ELEMENT, when=_takes_many_rows)
def columns_kernel(context: KernelContext, result: Value) -> None:
    assert isinstance(result.op, ops.Reduce)
    k, (x,), combine, axis = context.k, result.operands, result.op.combine, result.op.axis
    rows, size, lanes = x.shape[axis], x.shape[-1], context.lanes(x.dtype)
    (place, columns), neutral = (
        panel_task(context, result),
        Literal(x.dtype, lanes, identity_of(combine, x.dtype)),
    )
    width = columns.width

    def fresh(name: str) -> Pointer:
        pointer = k.local(name, x.dtype, width)
        with k.loop(width // lanes, "c") as at:
            k.store(pointer, at * lanes, neutral)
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
                    row = k.index("row", start + first + offset, rows - 1)
                    at = (*place[:axis], row, *place[axis + 1 :], step.column)
                    k.assign(part, operate(combine, Reader(context).read(x, at, step.span), part))
                gather(parts, step.first - columns.start, part)
        with k.loop(width // lanes, "c") as vector:
            gather(totals, vector * lanes, k.load(parts, vector * lanes, lanes))
    finish_row(context, result, Matrix(totals, 0, width), place, columns)
