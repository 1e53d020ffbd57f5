"""Several layers in one kernel, each a line at a time. Only a ring of lines lies between two."""

from dataclasses import replace

from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import sweep
from tensorkiln.cpu.kernels.anchors import anchor_of, generates
from tensorkiln.cpu.kernels.direct.pixels import as_seen_by, each_pixel
from tensorkiln.cpu.kernels.direct.pools import pool_line
from tensorkiln.cpu.ops.direct import DIRECT, Lines, pools_everything
from tensorkiln.graph import Value, unvisited
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Condition, Dim, flatten, product


@generates(Lines, Role.STORED)
def chain_kernel(context: KernelContext, last: Value) -> None:
    assert isinstance(last.op, Lines)
    k, context.leads = context.k, dict(last.op.leads)
    ends = {x.results[0]: x.op for x in context.body.nodes if isinstance(x.op, Lines)}
    for end, lines in list(ends.items())[:-1]:
        (size,) = concrete([product(end.shape[2:])])
        ring = k.scratch("lines", end.dtype, lines.kept * size)
        context.inputs[end] = replace(ring, ring=(lines.kept, size))
    layers = [_Layer(context, end, lines) for end, lines in ends.items()]
    with k.loop(max(each.last_tick for each in layers) + 1, "tick") as tick:
        for each in layers:
            since, period = tick - each.lines.delay, each.lines.period
            with (
                k.when(Condition.at_most(0, since)),
                k.when(Condition.at_most(tick, each.last_tick)),
                k.when(Condition.equal((tick + -each.lines.delay % period) % period, 0)),
                k.brief_scratch(),
            ):
                elapsed = k.index("elapsed", since, each.last_tick - each.lines.delay)
                each.generate(k.index("line", elapsed // period, each.lines.count - 1))


class _Layer:
    def __init__(self, chain: KernelContext, end: Value, lines: Lines) -> None:
        (result,), self.lines = end.operands, lines
        values = [x.results[0] for x in unvisited([result], {x.node for x in chain.inputs})]
        self.anchor = next((x for x in values if isinstance(x.op, DIRECT)), None)
        self.context = chain.for_part(result, chain.inputs.get(end, chain.output))
        self.context.target = as_seen_by(values, chain.target)
        self.last_tick = lines.delay + (lines.count - 1) * lines.period
        if self.anchor and pools_everything(self.anchor):
            self.sums = chain.k.scratch("sums", self.anchor.dtype, self.anchor.shape[-1])

    def generate(self, line: Dim) -> None:
        self.context.line = (0, line)
        if self.anchor is None:
            _pointwise_line(self.context)
        elif pools_everything(self.anchor):
            pool_line(self.context, self.anchor, line, self.sums)
        elif kernel := anchor_of(self.anchor):
            kernel.generate(self.context, self.anchor)


def _pointwise_line(context: KernelContext) -> None:
    result = context.result
    with each_pixel(context, result) as pixel:
        for step in sweep(context.k, result.shape[-1], context.lanes(result.dtype)):
            element = Reader(context).read(result, (*pixel, step.column), step.span)
            context.write(flatten((*pixel, step.column), result.shape), element, step.span)
