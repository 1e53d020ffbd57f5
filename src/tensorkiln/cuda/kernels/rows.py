"""Reductions along rows, with the pointwise work around them: softmax and the norms.

A team of threads takes a row. It goes over the row once for each reduction, and once to write it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.base.dtypes import INT32
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.codegen.places import index_in_row, row_width
from tensorkiln.codegen.reader import Reader, Source
from tensorkiln.codegen.sweep import chunks
from tensorkiln.cuda.kernel import WARP
from tensorkiln.cuda.kernels.builder import BlockBuilder, is_below
from tensorkiln.cuda.kernels.context import GpuContext
from tensorkiln.cuda.kernels.elements import elements_kernel
from tensorkiln.graph import Value, unvisited
from tensorkiln.symbolic import Dim, ceil_div, typical

_THREADS = 256
_LONGEST_SUM = 512
"""For one thread. Longer ones are taken in two levels, which keeps their rounding error small."""
_SHORT_ROW, _LONG_ROW = 8, 2048


@dataclass(frozen=True)
class Team:
    """One thread, a warp, or the whole block."""

    k: BlockBuilder
    size: int

    @property
    def member(self) -> Dim:
        return self.k.thread % self.size

    def combined(self, combine: str, own: Expr) -> Expr:
        """What all members hold, combined in a fixed order. Each of them gets it."""
        k = self.k
        if self.size == 1:
            return own
        for distance in (16, 8, 4, 2, 1):
            other = operate("shuffle_xor", Literal(INT32, 1, distance), own)
            own = k.let(operate(combine, own, other))
        if self.size == WARP:
            return own
        with k.borrowed("parts", own.dtype, self.size // WARP) as parts:
            with k.when(is_below(k.lane, 1)):
                k.store(parts, k.warp, own)
            k.barrier()
            total = k.variable(k.load(parts, 0), "total")
            with k.loop(self.size // WARP - 1, unrolled=True) as warp:
                k.assign(total, operate(combine, k.load(parts, warp + 1), total))
        return total


def rows_kernel(context: GpuContext) -> None:
    result = context.result
    if not (reductions := reductions_in(result, {})):
        return elements_kernel(context)
    rows, width = reductions[0].type.size, row_width(result, reductions[0].type.size)
    size = _team_size(rows, [x.operands[0] for x in reductions], context.gpu.multiprocessors)
    with context.launch(_THREADS) as k:
        block = k.task(ceil_div(rows, _THREADS // size), work=0)
        with k.below(block * (_THREADS // size) + k.thread // size, rows, "row") as row:

            def store(column: Dim, element: Expr) -> None:
                k.store(context.output, row * width + column, element)

            return compute_row(context, Team(k, size), result, rows, row, store, {})


def _team_size(rows: Dim, reduced: list[Value], multiprocessors: int) -> int:
    longest = max(typical(row_width(each, rows)) for each in reduced)
    if longest <= _SHORT_ROW:
        return 1
    are_few = typical(rows, 64) <= 4 * multiprocessors
    return _THREADS if longest >= (2 * _THREADS if are_few else _LONG_ROW) else WARP


def reductions_in(value: Value, given: Mapping[Value, object]) -> list[Value]:
    values = (node.results[0] for node in unvisited([value], {each.node for each in given}))
    return list(filter(ops.reduces_rows, values))


def compute_row(
    context: GpuContext,
    team: Team,
    value: Value,
    rows: Dim,
    row: Dim,
    store: Callable[[Dim, Expr], None],
    given: Mapping[Value, Source],
) -> None:
    """One of the `rows` rows into which the value splits. `given` has what is computed already."""
    k, reader = context.k, Reader(context)
    reader.sources.update(given)

    def read(x: Value, column: Dim) -> Expr:
        return reader.read(x, index_in_row(x, rows, row, column))

    for reduction in reductions_in(value, given):
        reader.sources[reduction] = _always(_reduced(team, reduction, read))
    with k.shared_out(row_width(value, rows), team.member, team.size) as column:
        store(column, read(value, column))


def _reduced(team: Team, reduction: Value, read: Callable[[Value, Dim], Expr]) -> Expr:
    assert isinstance(reduction.op, ops.Reduce)
    k, combine, (x,) = team.k, reduction.op.combine, reduction.operands
    size, neutral = x.shape[reduction.op.axis], Literal(x.dtype, 1, identity_of(combine, x.dtype))
    total = k.variable(neutral, "total")
    with chunks(k, size, _LONGEST_SUM * team.size) as (start, length):
        part = k.variable(neutral, "part")
        with k.shared_out(length, team.member, team.size) as offset:
            element = read(x, k.index("column", start + offset, size - 1))
            k.assign(part, operate(combine, element, part))
        k.assign(total, operate(combine, part, total))
    return team.combined(combine, total)


def _always(value: Expr) -> Source:
    return lambda at, span: value
