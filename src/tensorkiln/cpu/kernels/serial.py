"""Kernels whose elements depend on each other: scan, scatter, compact and sort."""

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, INT64
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, Pointer, index_value
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.codegen.ordering import sorts_before
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import sweep, write
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, ceil_div, flatten, minimum, product, unflatten

_MOST_PASSES = 48


@generates(ops.Cumulate, Role.BY_ELEMENT, takes_epilogue=False)
def scan_kernel(context: KernelContext, scan: Value) -> None:
    assert isinstance(scan.op, ops.Cumulate)
    k, reader, (x,), combine = context.k, Reader(context), scan.operands, scan.op.combine
    before, after = x.shape[: scan.op.axis], x.shape[scan.op.axis + 1 :]
    outer = unflatten(k.task(product(before), x.type.size), before)
    for step in sweep(k, product(after), context.lanes(x.dtype)):
        lanes = step.span.lanes if step.span else 1
        total = k.variable(Literal(x.dtype, lanes, identity_of(combine, x.dtype)), "total")
        with k.loop(x.shape[scan.op.axis]) as position:
            at = (*outer, position, *unflatten(step.column, after))
            k.assign(total, operate(combine, total, reader.read(x, at, step.span)))
            write(k, context.output, flatten(at, x.shape), total, step.span)


@generates(ops.Scatter, Role.BY_ELEMENT, takes_epilogue=False)
def scatter_kernel(context: KernelContext, scatter: Value) -> None:
    assert isinstance(scatter.op, ops.Scatter)
    k, reader, (data, updates, *indices) = context.k, Reader(context), scatter.operands
    lanes, inner = context.lanes(data.dtype), data.shape[len(indices) :]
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


@generates(ops.Compact, Role.BY_ELEMENT, takes_epilogue=False)
def compact_kernel(context: KernelContext, compact: Value) -> None:
    k, (flags,), (count,) = context.k, compact.operands, compact.shape
    found = k.variable(index_value(0), "found")
    with k.loop(flags.shape[0]) as position:
        has_room = operate("less", found, index_value(count))
        with k.when(operate("and", Reader(context).read(flags, (position,)), has_room)):
            k.store(context.output, k.index("slot", found, count - 1), index_value(position))
            k.assign(found, found + 1)


@generates(ops.Sort, Role.STORED, takes_epilogue=False)
def sort_kernel(context: KernelContext, sort: Value) -> None:
    """A merge sort from the bottom up. Each pass goes to scratch and is copied back."""
    k, (lists, size) = context.k, sort.shape
    number = k.task(lists, lists * size * 64)
    merged, start = k.scratch("merged", INT64, size), number * size
    with k.loop(size) as at:
        k.store(context.output, start + at, index_value(at))
    width = k.variable(index_value(1), "width")
    with k.loop(_MOST_PASSES), k.when(operate("less", width, index_value(size))):
        run = k.index("run", width, size, low=1)
        with k.loop(ceil_div(size, 2 * run)) as pair:
            bounds = [minimum((2 * pair + n) * run, size) for n in range(3)]
            _merge(context, sort, number, merged, bounds)
        with k.loop(size) as at:
            k.store(context.output, start + at, k.load(merged, at))
        k.assign(width, width * 2)


def _merge(
    context: KernelContext, sort: Value, number: Dim, merged: Pointer, bounds: list[Dim]
) -> None:
    k, size, (low, middle, high) = context.k, sort.shape[1], bounds
    left, right = (k.variable(index_value(each), "head") for each in (low, middle))

    def item(head: Expr) -> Dim:
        slot = k.index("slot", head, size - 1)
        return k.index("item", k.load(context.output, number * size + slot), size - 1)

    with k.loop(high - low) as step:
        from_right = k.variable(operate("equal", left, index_value(middle)), "from")
        with k.when(
            operate(
                "select", from_right, Literal(BOOL, 1, 0), operate("less", right, index_value(high))
            )
        ):
            k.assign(from_right, sorts_before(context, sort, number, item(right), item(left)))
        k.store(merged, low + step, index_value(item(operate("select", from_right, right, left))))
        k.assign(left, operate("select", from_right, left, left + 1))
        k.assign(right, operate("select", from_right, right + 1, right))
