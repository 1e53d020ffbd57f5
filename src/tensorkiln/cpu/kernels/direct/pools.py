"""Pools. One over a whole image can also take its lines one by one, as a chain makes them."""

from collections.abc import Iterator

from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Literal, Pointer
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import VectorStep, sweep, write
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.direct.pixels import Window, each_pixel, note_lead
from tensorkiln.cpu.kernels.epilogue import Columns, finish_row
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.ops.direct import DirectPool
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim

_BLOCK = 4


@generates(DirectPool, Role.STORED_AS_ANY_TYPE)
def pool_kernel(context: KernelContext, result: Value) -> None:
    assert isinstance(result.op, DirectPool)
    k, (x,), combine, size = context.k, result.operands, result.op.combine, result.shape[-1]
    lanes = context.lanes(result.dtype)
    with each_pixel(context, result) as pixel:
        window = Window(k, result.op.axes, x, pixel)
        for first, count in _blocks(context, size, max(_BLOCK, lanes)):
            steps = list(
                sweep(k, size, lanes if count > 1 else 1, first, count, max(count // lanes, 1))
            )
            totals = [k.variable(_start(result, step), "sum") for step in steps]
            with window.each_tap() as (place, _):
                for step, total in zip(steps, totals):
                    element = Reader(context).read(x, (*place, step.column), step.span)
                    k.assign(total, operate(combine, element, total))
            sums = Matrix(k.local("tile", result.dtype, count), 0, count)
            for step, total in zip(steps, totals):
                write(k, sums.pointer, step.column - first, total, step.span)
            finish_row(context, result, sums, pixel, Columns(first, count, count))
    note_lead(context, result)


def pool_line(context: KernelContext, result: Value, line: Dim, sums: Pointer) -> None:
    """Adds a line to the sums of a pool over everything, and finishes them after the last."""
    assert isinstance(result.op, DirectPool)
    k, (x,), lanes = context.k, result.operands, context.lanes(result.dtype)
    _, height, width, size = x.shape
    for step in sweep(k, size, lanes):
        reader, total = Reader(context), k.variable(_start(result, step), "sum")
        with k.when(Condition.at_most(1, line)):
            k.assign(total, reader.load(sums, step.column, step.span))
        with k.loop(width, "p") as at:
            element = reader.read(x, (0, line, at, step.column), step.span)
            k.assign(total, operate(result.op.combine, element, total))
        write(k, sums, step.column, total, step.span)
    with k.when(Condition.equal(line, height - 1)):
        finish_row(context, result, Matrix(sums, 0, size), (0, 0, 0), Columns(0, size, 1, False))


def _blocks(context: KernelContext, size: Dim, width: int) -> Iterator[tuple[Dim, int]]:
    for start, trips, count in (
        (0, size // width, width),
        (size // width * width, size % width, 1),
    ):
        with context.k.loop(trips, "c") as trip:
            yield context.k.index("channel", start + trip * count, size - count), count


def _start(result: Value, step: VectorStep) -> Literal:
    assert isinstance(result.op, DirectPool)
    lanes = step.span.lanes if step.span else 1
    return Literal(result.dtype, lanes, identity_of(result.op.combine, result.dtype))
