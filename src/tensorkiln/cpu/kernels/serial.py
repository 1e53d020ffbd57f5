"""Kernels whose elements depend on each other: scan and scatter."""

from tensorkiln import ops
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Literal, Var
from tensorkiln.codegen.loop.expressions import address, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import VectorStep, sweep, write
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.directions import index_along
from tensorkiln.cpu.kernels.epilogue import Columns
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, ceil_div, flatten, product, provably_le, unflatten

_WIDEST = 2048


@generates(ops.Cumulate, Role.BY_ELEMENT, takes_epilogue=False)
def scan_kernel(context: KernelContext, scan: Value) -> None:
    """Totals stay in registers if they are few, and are else read back from the row before."""
    assert isinstance(scan.op, ops.Cumulate)
    k, reader, (x,), combine = context.k, Reader(context), scan.operands, scan.op.combine
    axis, lanes = scan.op.axis, context.lanes(x.dtype)
    length, size = x.shape[axis], product(x.shape[axis + 1 :])
    counts = product(x.shape[:axis]), ceil_div(size, _WIDEST)
    task = unflatten(k.task(product(counts), x.type.size), counts)
    outer, panel = (k.index("part", at, count - 1) for at, count in zip(task, counts))
    columns = Columns.of_panel(k, size, panel, _WIDEST)

    def start(step: VectorStep) -> Var:
        neutral = Literal(x.dtype, lanes if step.span else 1, identity_of(combine, x.dtype))
        return k.variable(neutral, "total")

    def offset(position: Dim, step: VectorStep) -> Dim:
        return (outer * length + position) * size + step.column

    def advance(total: Var, position: Dim, step: VectorStep) -> None:
        at = index_along(x.shape, range(axis, axis + 1), outer, position, step.column)
        k.assign(total, operate(combine, total, reader.read(x, at, step.span)))
        write(k, context.output, offset(position, step), total, step.span)

    if provably_le(size, 2 * lanes):
        for step in sweep(k, size, lanes):
            total = start(step)
            with k.loop(length) as position:
                advance(total, position, step)
        return
    with k.loop(length) as position:
        for step in sweep(k, size, lanes, columns.start, columns.length):
            total = start(step)
            with k.when(Condition.at_most(1, position)):
                k.assign(total, reader.load(context.output, offset(position - 1, step), step.span))
            advance(total, position, step)


@generates(ops.Scatter, Role.BY_ELEMENT, takes_epilogue=False)
def scatter_kernel(context: KernelContext, scatter: Value) -> None:
    assert isinstance(scatter.op, ops.Scatter)
    k, reader, (data, updates, *indices) = context.k, Reader(context), scatter.operands
    lanes, inner = context.lanes(data.dtype), data.shape[len(indices) :]
    stored = context.inputs.get(ops.unreshaped(data))
    is_apart = stored and operate("not", operate("equal", address(stored), address(context.output)))
    with k.when(is_apart or Condition.equal(0, 0)):
        for step in sweep(k, data.type.size, lanes):
            element = reader.read(data, unflatten(step.column, data.shape), step.span)
            write(k, context.output, step.column, element, step.span)
    with k.loop(indices[0].type.size) as number:
        at = unflatten(number, indices[0].shape)
        place = [reader.position(scatter, 2 + n, at, data.shape[n]) for n in range(len(indices))]
        start = flatten(tuple(place), data.shape[: len(indices)]) * product(inner)
        for step in sweep(k, product(inner), lanes):
            element = reader.read(updates, at + unflatten(step.column, inner), step.span)
            if combine := scatter.op.combine:
                element = operate(
                    combine, reader.load(context.output, start + step.column, step.span), element
                )
            write(k, context.output, start + step.column, element, step.span)
