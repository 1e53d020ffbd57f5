"""Reductions along rows, with the pointwise work around them: softmax and the norms.

A team of threads takes a row. It goes over the row once for each reduction, and once to write it.
"""

from collections.abc import Callable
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
from tensorkiln.cuda.kernels.runs import run_length, write_runs
from tensorkiln.graph import Value, unvisited
from tensorkiln.symbolic import Dim, ceil_div, typical

_THREADS = 256
_LONGEST_SUM = 512
"""For one thread. Longer ones are taken in two levels, which keeps their rounding error small."""
_SHORT_ROW, _LONG_ROW = 8, 2048


@dataclass(frozen=True)
class Team:
    """Some neighbouring threads of a warp, or the whole block."""

    k: BlockBuilder
    size: int

    @property
    def member(self) -> Dim:
        return self.k.thread % self.size

    def run_in(self, width: Dim) -> int:
        return run_length(width, min(max(typical(width) // self.size, 1), 4))

    def combined(self, combine: str, own: Expr) -> Expr:
        """What all members hold, combined in a fixed order. Each of them gets it."""
        k = self.k
        for distance in (each for each in (16, 8, 4, 2, 1) if each < self.size):
            other = operate("shuffle_xor", Literal(INT32, 1, distance), own)
            own = k.let(operate(combine, own, other))
        if self.size <= WARP:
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
    values = (node.results[0] for node in unvisited([result]))
    if not (reductions := list(filter(ops.reduces_rows, values))):
        return elements_kernel(context)
    rows = reductions[0].type.size
    size = _team_size(rows, [x.operands[0] for x in reductions], context.gpu.multiprocessors)
    with context.launch(_THREADS) as k:
        block = k.task(ceil_div(rows, _THREADS // size), work=0)
        with k.below(block * (_THREADS // size) + k.thread // size, rows, "row") as row:
            return _compute_row(context, Team(k, size), reductions, row)


def _team_size(rows: Dim, reduced: list[Value], multiprocessors: int) -> int:
    longest = max(typical(row_width(each, rows)) for each in reduced)
    if longest <= _SHORT_ROW:
        return 1
    are_few = typical(rows, 64) <= 4 * multiprocessors
    return _THREADS if longest >= (2 * _THREADS if are_few else _LONG_ROW) else WARP


def _compute_row(context: GpuContext, team: Team, reductions: list[Value], row: Dim) -> None:
    reader, rows = Reader(context), reductions[0].type.size

    def read(x: Value, column: Dim) -> Expr:
        return reader.read(x, index_in_row(x, rows, row, column))

    for reduction in reductions:
        reader.sources[reduction] = _always(_reduced(team, reduction, read))
    width = row_width(context.result, rows)
    run = team.run_in(width)
    write_runs(
        context,
        run=run,
        turns=ceil_div(width // run, team.size),
        position=lambda turn: (turn * team.size + team.member,),
        limits=(width // run,),
        element=lambda at, _: read(context.result, at[0]),
        offset=lambda at: row * width + at[0],
    )


def _reduced(team: Team, reduction: Value, read: Callable[[Value, Dim], Expr]) -> Expr:
    assert isinstance(reduction.op, ops.Reduce)
    k, combine, (x,) = team.k, reduction.op.combine, reduction.operands
    size, neutral = x.shape[reduction.op.axis], Literal(x.dtype, 1, identity_of(combine, x.dtype))
    total, run = k.variable(neutral, "total"), team.run_in(size)
    with chunks(k, size // run, _LONGEST_SUM // run * team.size) as (start, length):
        part = k.variable(neutral, "part")
        with k.shared_out(length, team.member, team.size) as offset:
            first = k.index("run", start + offset, size // run - 1) * run
            with k.loop(run, unrolled=True) as step:
                k.assign(part, operate(combine, read(x, first + step), part))
        k.assign(total, operate(combine, part, total))
    return team.combined(combine, total)


def _always(value: Expr) -> Source:
    return lambda at, span: value
