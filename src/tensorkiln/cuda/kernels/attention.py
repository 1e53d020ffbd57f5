"""Attention whose scores never leave the registers.

A warp takes 16 queries, and the block goes through the keys in steps. Each row keeps its peak so
far, and its sums are scaled down whenever that rises. Where queries are few, the warps share them
and each takes a slice of every step's keys.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce

from tensorkiln.base.dtypes import FLOAT32, INT32
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.loop import Expr, Literal, Pointer, maths
from tensorkiln.codegen.loop.expressions import Operation, address, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.cuda.kernel import WARP
from tensorkiln.cuda.kernels.builder import TRUE, both, is_below
from tensorkiln.cuda.kernels.context import GpuContext, generates
from tensorkiln.cuda.kernels.cores import PIECES_IN_A_LINE, Cores
from tensorkiln.cuda.kernels.operands import Lines, fetch, matrix_of
from tensorkiln.cuda.kernels.rows import Team
from tensorkiln.cuda.kernels.tile import Destination, finish_tile
from tensorkiln.cuda.kernels.tiling import LINE_BYTES, SHARED_BYTES, Tiling
from tensorkiln.cuda.kernels.warps import WarpSums
from tensorkiln.cuda.ops import CoreAttention
from tensorkiln.graph import Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, ceil_div, product, round_up, typical, unflatten

_WARPS = 4
_STAGES = 2
_LANES_IN_A_ROW = 4
_USUAL_LENGTH = 64
_STORED = Role.STORED_BEHIND_VIEWS
_LOWEST = Literal(FLOAT32, 1, -math.inf)


@generates(CoreAttention, _STORED, _STORED, _STORED, Role.BY_ELEMENT)
def attention_kernel(context: GpuContext, result: Value) -> None:
    with context.launch(_WARPS * WARP):
        _Block(context, result).attend()


def _tiling_of_scores(context: GpuContext, result: Value, lines: tuple[int, int]) -> Tiling:
    """`lines` are those that a key and a value take in shared memory."""
    heads, queries = (
        typical(x, _USUAL_LENGTH) for x in (product(result.shape[:-2]), result.shape[-2])
    )
    are_few = queries <= 16 or heads * ceil_div(queries, 64) < context.gpu.multiprocessors
    sliced = [Tiling(16, _WARPS * keys, 16, keys) for keys in (32, 16) if are_few]
    whole = [Tiling(16 * _WARPS, keys, 16, keys) for keys in (64, 32)]
    needed = {x: x.rows * lines[0] + _STAGES * x.columns * sum(lines) for x in sliced + whole}
    return next(tiling for tiling, count in needed.items() if count * LINE_BYTES <= SHARED_BYTES)


class _Block:
    """A lane has a part in two rows, eight apart, which are called its upper and lower half."""

    def __init__(self, context: GpuContext, result: Value) -> None:
        assert isinstance(result.op, CoreAttention)
        self.context, self.k, self.result, self.op = context, context.k, result, result.op
        self.cores, k = Cores.of(context.precision, result.op.half), context.k
        (*heads, self.queries, _), self.keys = result.shape, result.operands[1].shape[-2]
        self.depth, width = concrete(x.shape[-1] for x in result.operands[1:3])
        lines = ceil_div(self.depth, self.cores.line), ceil_div(width, self.cores.line)
        self.tiling = tiling = _tiling_of_scores(context, result, lines)
        counts = (*heads, ceil_div(self.queries, tiling.rows))
        *batch, down = k.parts(k.task(product(counts), work=0), counts)
        self.batch, self.top = tuple(batch), down * tiling.rows
        slices, columns = tiling.columns // tiling.warp_columns, round_up(width, 16)
        self.sums = WarpSums(k, self.cores, Tiling(tiling.rows, columns, 16, columns, slices))
        self.peaks = [k.variable(_LOWEST, "peak") for _ in range(2)]
        self.totals = [k.variable(Literal(FLOAT32, 1, 0), "total") for _ in range(2)]

    def attend(self) -> None:
        k, tiling, steps = self.k, self.tiling, ceil_div(self.keys, self.tiling.columns)
        stages = 1 if steps == 1 else _STAGES
        with (
            self._room(0, tiling.rows, 1) as queries,
            self._room(1, tiling.columns, stages) as keys,
            self._room(2, tiling.columns, stages) as values,
        ):

            def start_fetching(wanted: Dim) -> None:
                with k.below(wanted, steps, "step") as step:
                    self._fetch(1, _in_stage(keys, step % stages), step * tiling.columns)
                    self._fetch(2, _in_stage(values, step % stages), step * tiling.columns)
                k.effect("commit_copies")

            self._fetch(0, queries, self.top)
            start_fetching(0)
            with k.loop(steps, "step") as step:
                k.effect("wait_for_copies", 0)
                k.barrier()
                start_fetching(step + 1)
                weights = self._scores(queries, _in_stage(keys, step % stages), step)
                self._weigh(weights)
                self._add_values(weights, _in_stage(values, step % stages))
            k.effect("wait_for_copies", 0)
        self._normalise()
        into = Destination(
            anchor=self.result,
            shape=(self.queries, self.result.shape[-1]),
            place=lambda row, column: (*self.batch, row, column),
        )
        finish_tile(self.context, self.sums, into, (self.top, 0))

    @contextmanager
    def _room(self, operand: int, rows: int, stages: int) -> Iterator[Lines]:
        (lines,) = concrete([ceil_div(self.result.operands[operand].shape[-1], self.cores.line)])
        size = rows * self.cores.line
        with self.k.borrowed("lines", self.cores.element, stages * lines * size) as pointer:
            yield Lines(
                pointer=pointer,
                start=0,
                count=rows,
                slices=lines,
                slice_size=size,
                cores=self.cores,
            )

    def _fetch(self, operand: int, into: Lines, top: Dim) -> None:
        value = self.result.operands[operand]
        fetch(self.k, matrix_of(self.context, value, self.batch), into, top, 0, value.shape[-1])

    def _scores(self, queries: Lines, keys: Lines, step: Dim) -> WarpSums:
        k, scores = self.k, WarpSums(self.k, self.cores, self.tiling)
        for line in range(queries.slices):
            pieces = ceil_div(self.depth - line * self.cores.line, self.cores.piece)
            pairs = ceil_div(min(pieces, PIECES_IN_A_LINE), 2)
            scores.add_line(queries.of_slice(line), keys.of_slice(line), pairs)
        with (
            k.loop(scores.across, unrolled=True) as across,
            k.loop(2, unrolled=True) as half,
            k.loop(2, unrolled=True) as own,
            k.scope(),
        ):
            query = self.top + scores.top + half * 8 + k.lane // 4
            key = step * self.tiling.columns + scores.left + across * 8 + k.lane % 4 * 2 + own
            at = across * 4 + half * 2 + own
            score = self._scored(k.let(scores.total(at) * self.op.scale), query, key)
            k.store(scores.sums, at, operate("select", is_below(key, self.keys), score, _LOWEST))
        return scores

    def _scored(self, product: Expr, query: Dim, key: Dim) -> Expr:
        k, reader = self.k, Reader(self.context)
        at = (*self.batch, k.at_most(query, self.queries - 1), k.at_most(key, self.keys - 1))
        others = [reader.read(each, at) for each in self.result.operands[3:]]
        return self.op.scoring.of(product, others, lambda *step: k.let(maths.compute(k, *step)))

    def _weigh(self, scores: WarpSums) -> None:
        """Turns the scores into weights, relative to the new peak."""
        k = self.k
        for half, (peak, total) in enumerate(zip(self.peaks, self.totals)):
            highest = k.variable(peak, "peak")
            with self._in_row(scores, half) as at:
                k.assign(highest, operate("greater_of", k.load(scores.sums, at), highest))
            k.assign(highest, Team(k, _LANES_IN_A_ROW).combined("greater_of", highest))
            base = k.let(_finite(highest))
            shrinking = k.let(_exp(peak - base))
            k.assign(peak, highest)
            k.assign(total, total * shrinking)
            with self._in_row(scores, half) as at:
                k.store(scores.sums, at, _exp(k.load(scores.sums, at) - base))
                k.assign(total, total + k.load(scores.sums, at))
            with self._in_row(self.sums, half) as at:
                self.sums.scale(at, shrinking)

    def _add_values(self, weights: WarpSums, values: Lines) -> None:
        k, keys = self.k, 2 * self.cores.piece
        operands = self._words if self.cores.element == FLOAT32 else self._pairs
        with k.loop(self.tiling.warp_columns // keys, unrolled=True) as part:
            a, b = k.local("words", INT32, 4), k.local("words", INT32, self.sums.across * 2)
            own = [k.load(weights.sums, part * (keys // 2) + at) for at in range(keys // 2)]
            for at, word in enumerate(operands(own, values, weights.left + part * keys, b)):
                k.store(a, at, word)
            self.sums.add(a, b)

    def _pairs(self, weights: list[Expr], values: Lines, first: Dim, into: Pointer) -> list[Expr]:
        """Loads the values of 16 keys as half floats, and gives the words of their weights."""
        k, function = self.k, f"pair_of_{self.cores.operands}"
        with k.loop(self.sums.across // 2, unrolled=True) as at:
            line, pair = unflatten(at, (values.slices, PIECES_IN_A_LINE // 2))
            place = values.offset(k, line, first + k.lane % 16, pair * 2 + k.lane // 16)
            k.effect("load_turned_fragments", address(into, at * 4), address(values.pointer, place))
        return [Operation(INT32, 1, function, pair) for pair in zip(weights[::2], weights[1::2])]

    def _words(self, weights: list[Expr], values: Lines, first: Dim, into: Pointer) -> list[Expr]:
        """Likewise for 8 keys in float32. They go in the order in which lanes have the weights."""
        k = self.k
        with k.loop(self.sums.across, unrolled=True) as at, k.loop(2, unrolled=True) as own:
            shape = (values.slices, PIECES_IN_A_LINE, self.cores.piece)
            line, piece, step = unflatten(at * 8 + k.lane // 4, shape)
            place = values.offset(k, line, first + k.lane % 4 * 2 + own, piece) + step
            k.store(into, at * 2 + own, operate("to_bits", k.load(values.pointer, place)))
        return [operate("to_bits", weights[at]) for at in (0, 2, 1, 3)]

    def _normalise(self) -> None:
        """With no keys at all, the result is an empty sum."""
        k, may_be_empty = self.k, TRUE if self.op.is_guarded else is_below(self.keys, 1)
        for half, (peak, own) in enumerate(zip(self.peaks, self.totals)):
            share, total = self._among_slices(peak, Team(k, _LANES_IN_A_ROW).combined("add", own))
            is_empty = both(may_be_empty, operate("equal", total, 0))
            factor = k.let(operate("select", is_empty, 0, share / total))
            with self._in_row(self.sums, half) as at:
                self.sums.scale(at, factor)

    def _among_slices(self, peak: Expr, total: Expr) -> tuple[Expr, Expr]:
        """This slice's weight and the whole row's total, both relative to the row's peak."""
        k, slices = self.k, self.sums.tiling.slices
        if slices == 1:
            return Literal(FLOAT32, 1, 1), total
        with k.borrowed("rows", FLOAT32, 2 * k.threads) as held:
            k.store(held, 2 * k.thread, peak)
            k.store(held, 2 * k.thread + 1, total)
            k.barrier()
            places = [2 * (each * WARP + k.lane) for each in range(slices)]
            peaks = [k.let(k.load(held, at)) for at in places]
            base = k.let(_finite(k.let(reduce(partial(operate, "greater_of"), peaks))))
            first, *others = (k.load(held, at + 1) * _exp(x - base) for at, x in zip(places, peaks))
            return k.let(_exp(peak - base)), k.let(sum(others, first))

    @contextmanager
    def _in_row(self, sums: WarpSums, half: int) -> Iterator[Dim]:
        with (
            self.k.loop(sums.across, unrolled=True) as across,
            self.k.loop(2, unrolled=True) as own,
        ):
            yield across * 4 + half * 2 + own


def _in_stage(lines: Lines, stage: Dim) -> Lines:
    return replace(lines, start=stage * lines.slices * lines.slice_size)


def _finite(peak: Expr) -> Expr:
    """While all scores are hidden, their weights have to be 0 and not NaN."""
    return operate("select", operate("equal", peak, _LOWEST), 0, peak)


def _exp(x: Expr) -> Expr:
    return operate("rough_exp2", x * math.log2(math.e))
