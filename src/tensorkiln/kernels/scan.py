"""Running totals along an axis."""

from tensorkiln import ops
from tensorkiln.graph import Value
from tensorkiln.kernels.group import Group
from tensorkiln.kernels.reader import Reader
from tensorkiln.kernels.sweep import sweep, write
from tensorkiln.loop import Literal
from tensorkiln.loop.expressions import operate
from tensorkiln.scalars import identity_of
from tensorkiln.symbolic import flatten, product, unflatten


def scan_kernel(group: Group, scan: Value) -> None:
    assert isinstance(scan.op, ops.Cumulate)
    k, reader, (x,), combine = group.k, Reader(group), scan.operands, scan.op.combine
    before, after = x.shape[: scan.op.axis], x.shape[scan.op.axis + 1 :]
    outer = unflatten(k.task(product(before), x.type.size), before)
    for step in sweep(k, product(after), group.lanes(x.dtype)):
        lanes = step.span.lanes if step.span else 1
        total = k.variable(Literal(x.dtype, lanes, identity_of(combine, x.dtype)), "total")
        with k.loop(x.shape[scan.op.axis]) as position:
            at = (*outer, position, *unflatten(step.column, after))
            k.assign(total, operate(combine, total, reader.read(x, at, step.span)))
            write(k, group.output, flatten(at, x.shape), total, step.span)
