"""Writing to a cache, and attention that reads it where it lies.

The rows of a tile are neighbouring positions times the heads that share keys. A tile goes only
through the positions that one of its rows can see.
"""

from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT64
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, index_value, maths
from tensorkiln.codegen.loop.expressions import cast, first_lanes, fma, fold, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.strided import strided
from tensorkiln.codegen.sweep import VectorStep, sweep, write
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.kernels.tile import UNROLL, Panel, Rows, RowTiles, multiply_tile
from tensorkiln.cpu.ops.attention import LOWEST, PIECE, Attend, JoinPieces
from tensorkiln.graph import Value
from tensorkiln.ops.cache import PANEL, place_in_cache
from tensorkiln.symbolic import (
    Dim,
    ceil_div,
    flatten,
    interval,
    maximum,
    minimum,
    one_if_above,
    one_if_equal,
    product,
    round_up,
    unflatten,
)


@generates(ops.Append, Role.STORED, Role.BY_ELEMENT, takes_epilogue=False)
def append_kernel(context: KernelContext, result: Value) -> None:
    assert isinstance(result.op, ops.Append)
    k, (groups, positions, features) = context.k, (new := result.operands[1]).shape
    group = k.task(groups, new.type.size * 4)
    with k.loop(positions, "p") as position:
        for step in sweep(k, features, context.lanes(new.dtype)):
            element = Reader(context).read(new, (group, position, step.column), step.span)
            place = place_in_cache(
                (group, result.op.start + position, step.column), result.op.turned
            )
            write(k, context.output, flatten(place, result.shape), element, step.span)


@generates(Attend, Role.BY_ELEMENT, Role.STORED, takes_epilogue=False)
def attend_kernel(context: KernelContext, result: Value) -> None:
    _Attention(context, result).generate()


class _Attention:
    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, Attend)
        self.context, self.k, self.result, self.op = context, context.k, result, result.op
        self.queries, self.keys, self.values, self.bias, *self.limits = result.operands
        self.positions, self.groups, self.heads, self.depth = self.queries.shape
        self.lanes = context.lanes(FLOAT32)
        vectors = max(context.target.registers // 8, 1)
        self.width = min(vectors * self.lanes, 4 * PANEL)
        self.tiles = RowTiles.fitting(context, self.positions * self.heads, vectors)
        self.longest = round_up(int(interval(self.op.length)[1]) + 1, 4 * PANEL) + 4 * PANEL

    def generate(self) -> None:
        k, counts = self.k, (self.groups, self.tiles.count, self.result.shape[3])
        work = self.queries.type.size * self.op.length * 2
        places = zip(unflatten(k.task(product(counts), work), counts), counts)
        group, tile, piece = (k.index("part", at, count - 1) for at, count in places)
        rows = self.tiles.locate(k, tile)
        first, count = self._visible(group, rows, piece)
        scores = self._scores(group, rows, first, count)
        with k.loop(rows.height, "r") as offset:
            row = self._row(group, rows.start + offset)
            self._weigh(row, piece, scores.from_(offset, 0), first, count)
        self._sum_values(group, rows, piece, scores, first, count)

    def _row(self, group: Dim, number: Dim) -> tuple[Dim, Dim, Dim]:
        number = self.k.index("row", number, self.tiles.rows - 1)
        return (
            self.k.index("at", number // self.heads, self.positions - 1),
            group,
            number % self.heads,
        )

    def _in_bias(self, position: Dim, group: Dim, head: Dim) -> tuple[Dim, Dim]:
        return 0 if self.bias.shape[0] == 1 else group * self.heads + head, position

    def _visible(self, group: Dim, rows: Rows, piece: Dim) -> tuple[Dim, Dim]:
        """The first position to go through, which starts a panel, and how many."""
        k, length = self.k, self.op.length
        low, high = k.variable(index_value(length), "low"), k.variable(index_value(0), "high")
        with k.loop(rows.height, "r") as offset:
            at = *self._in_bias(*self._row(group, rows.start + offset)), 0
            for limit, found, end in zip(self.limits, (low, high), ("min", "max")):
                k.assign(
                    found, operate(end, found, cast(Reader(self.context).read(limit, at), INT64))
                )
        start = maximum(k.index("start", low, length), piece * PIECE) // PANEL
        last = (piece + 1) * PIECE + length * one_if_above(self.positions, 1)
        first = k.index("panel", start, length) * PANEL
        count = maximum(minimum(k.index("end", high, length), last) - first, 0)
        return first, k.index("count", count, self.longest)

    def _scores(self, group: Dim, rows: Rows, first: Dim, count: Dim) -> Matrix:
        k, context, tallest = self.k, self.context, self.tiles.tallest
        left = Matrix(k.scratch("queries", FLOAT32, tallest * self.depth), 0, self.depth)
        with k.loop(rows.height, "r") as offset:
            row = self._row(group, rows.start + offset)
            for step in sweep(k, self.depth, self.lanes):
                element = Reader(context).read(self.queries, (*row, step.column), step.span)
                write(k, left.pointer, left.offset(offset, step.column), element, step.span)
        scores = Matrix(k.scratch("scores", FLOAT32, tallest * self.longest), 0, self.longest)
        with k.loop(ceil_div(count, self.width), "p") as number:
            column, ahead = first + number * self.width, self.width * self.depth
            keys = self._panels(self.keys, group, column, 0)
            self._multiply(left, keys, self.depth, rows, scores.from_(0, column - first), ahead)
        return scores

    def _weigh(
        self, row: tuple[Dim, Dim, Dim], piece: Dim, scores: Matrix, first: Dim, count: Dim
    ) -> None:
        """Turns one row of scores into weights, and stores its peak and their sum."""
        k, lanes, reader = self.k, self.lanes, Reader(self.context)
        stored = strided(self.context, self.bias)
        assert stored
        biases = stored.offset((*self._in_bias(*row), first))
        peaks, totals = (k.variable(Literal(FLOAT32, lanes, x), "part") for x in (LOWEST, 0))
        for step in sweep(k, self.longest, lanes, 0, count):
            score = (
                reader.load(scores.pointer, scores.start + step.column, step.span) * self.op.scale
            )
            if self.op.cap is not None:
                score = maths.compute(k, "tanh", k.let(score)) * self.op.cap
            bias = reader.load(stored.pointer, biases + step.column, step.span)
            score = k.let(_only(step, score + bias, LOWEST))
            write(k, scores.pointer, scores.start + step.column, score, step.span)
            k.assign(peaks, operate("greater_of", score, peaks))
        peak = k.let(fold("greater_of", peaks))
        for step in sweep(k, self.longest, lanes, 0, count):
            score = reader.load(scores.pointer, scores.start + step.column, step.span)
            weight = k.let(_only(step, maths.decay(k, k.let(score - peak)), 0))
            write(k, scores.pointer, scores.start + step.column, weight, step.span)
            k.assign(totals, totals + weight)
        end = flatten((*row, piece, self.op.features), self.result.shape)
        k.store(self.context.output, end, peak)
        k.store(self.context.output, end + 1, fold("add", totals))

    def _sum_values(
        self, group: Dim, rows: Rows, piece: Dim, weights: Matrix, first: Dim, count: Dim
    ) -> None:
        k, features, width = self.k, self.op.features, self.width
        padded, capacity = round_up(features, width), self.values.shape[2]
        sums = Matrix(k.scratch("sums", FLOAT32, self.tiles.tallest * padded), 0, padded)
        with k.loop(padded // width, "p") as number:
            column, is_last = number * width, one_if_equal(number, padded // width - 1)
            ahead = width * capacity + is_last * (PIECE * PANEL - padded * capacity)
            values = self._panels(self.values, group, column, first)
            self._multiply(weights, values, count, rows, sums.from_(0, column), ahead)
        with k.loop(rows.height, "r") as offset:
            start = flatten((*self._row(group, rows.start + offset), piece, 0), self.result.shape)
            for step in sweep(k, features, self.lanes):
                total = Reader(self.context).load(
                    sums.pointer, sums.offset(offset, step.column), step.span
                )
                self.context.write(start + step.column, total, step.span)

    def _panels(self, cache: Value, group: Dim, column: Dim, top: Dim) -> list[Matrix]:
        """Enough for a tile. Beyond the cache's last panel, that one stands in."""
        last, pointer = cache.shape[1] - 1, self.context.inputs[cache]
        numbers = (minimum(column // PANEL + at, last) for at in range(ceil_div(self.width, PANEL)))
        starts = (flatten((group, x, top, column % PANEL), cache.shape) for x in numbers)
        return [Matrix(pointer, self.k.index("start", x, cache.type.size), PANEL) for x in starts]

    def _multiply(
        self, left: Matrix, right: list[Matrix], depth: Dim, rows: Rows, sums: Matrix, ahead: Dim
    ) -> None:
        """It prefetches the next tile's panels, which lie so many elements `ahead`."""
        k, panel = self.k, replace(Panel.stored(self.context, right, depth), width=self.width)

        def element(row: Dim, depth: Dim) -> Expr:
            return k.load(left.pointer, left.offset(row, depth))

        def prefetch(trip: Dim) -> None:
            for part in right if self.width >= PANEL else ():
                for step in range(UNROLL):
                    k.prefetch(part.pointer, part.offset(trip * UNROLL + step, ahead))

        multiply_tile(self.context, element, panel, rows.height, sums, each_trip=prefetch)


def _only(step: VectorStep, x: Expr, otherwise: float) -> Expr:
    """For the lanes beyond the end of a row."""
    if step.span is None or step.span.count == step.span.lanes:
        return x
    return operate("select", first_lanes(step.span.count, x.lanes), x, otherwise)


@generates(JoinPieces, Role.STORED, takes_epilogue=False)
def join_pieces_kernel(context: KernelContext, result: Value) -> None:
    assert isinstance(result.op, JoinPieces)
    k, (pieces,) = context.k, result.operands
    count, heads, features = pieces.shape[3], product(result.shape[1:3]), result.shape[3]
    position, factors = (
        k.task(result.shape[0], pieces.type.size),
        k.scratch("factors", FLOAT32, count),
    )
    with k.loop(heads, "h") as head:
        row = position * heads + head
        parts = Matrix(context.inputs[pieces], row * count * (features + 2), features + 2)
        peak, total = (k.variable(Literal(FLOAT32, 1, x), "total") for x in (LOWEST, 0))
        with k.loop(count) as at:
            k.assign(
                peak, operate("greater_of", k.load(parts.pointer, parts.offset(at, features)), peak)
            )
        with k.loop(count) as at:
            own, weight = (k.load(parts.pointer, parts.offset(at, features + x)) for x in (0, 1))
            k.store(factors, at, factor := k.let(maths.decay(k, k.let(own - peak))))
            k.assign(total, fma(factor, weight, total))
        if result.op.is_guarded:
            k.assign(total, operate("select", operate("equal", total, 0), 1, total))
        for step in sweep(k, features, context.lanes(FLOAT32)):
            joined = k.variable(Literal(FLOAT32, step.span.lanes if step.span else 1, 0), "sum")
            with k.loop(count) as at:
                part = Reader(context).load(parts.pointer, parts.offset(at, step.column), step.span)
                k.assign(joined, fma(part, k.load(factors, at), joined))
            context.write(row * features + step.column, joined / total, step.span)
