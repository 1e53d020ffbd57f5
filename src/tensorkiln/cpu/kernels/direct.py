"""Convolutions and pools for the least memory: scalar, serial, and with no copy of anything.

Pixels are finished in order, so the output can run into the input's lines once those are done with.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT8, INT32
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, Pointer, Var
from tensorkiln.codegen.loop.expressions import add_product, cast, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.epilogue import Columns, finish_row
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.ops.packed import DirectConv, DirectPool
from tensorkiln.graph import Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, Index, ceil_div, flatten, maximum, minimum
from tensorkiln.targets import MultiplyAdd

_BLOCK = 4
"""How many output channels share each element that is loaded."""


@generates(DirectConv, Role.STORED)
@generates(DirectPool, Role.STORED_AS_ANY_TYPE)
def direct_kernel(context: KernelContext, result: Value) -> None:
    _Direct(context, result).generate()
    source = _stored(result.operands[0])
    if _is_written_in_order(context, source):
        context.leads[context.body.inputs.index(source)] = _lead(result, source, context.result)


class _Direct:
    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, ops.Windowed)
        self.context, self.k, self.result, self.axes = context, context.k, result, result.op.axes
        self.x, self.weight = result.operands[0], result.operands[-1]
        self.combine = result.op.combine if isinstance(result.op, ops.Pool) else None
        self.zero = result.op.zero if isinstance(result.op, DirectConv) else 0
        self.groups, self.outputs, _, self.inputs = (
            (result.shape[-1], 1, 0, 1) if self.combine else self.weight.shape
        )

    def generate(self) -> None:
        k, by_channel = self.k, self.inputs == 1 and self.outputs == 1
        runs, length = (1, self.groups) if by_channel else (self.groups, self.outputs)
        with ExitStack() as loops:
            pixel = tuple(loops.enter_context(k.loop(size, "p")) for size in self.result.shape[:-1])
            ranges = [self._taps_inside(axis, at) for axis, at in enumerate(pixel[1:])]
            run = loops.enter_context(k.loop(runs, "g"))
            with k.loop(length // _BLOCK, "c") as block:
                self._block(pixel, ranges, run, run * length + block * _BLOCK, _BLOCK)
            with k.loop(length % _BLOCK, "c") as rest:
                self._block(pixel, ranges, run, run * length + length // _BLOCK * _BLOCK + rest, 1)

    def _taps_inside(self, axis: int, at: Dim) -> tuple[Dim, Dim]:
        """The first tap that does not read padding, and how many do not."""
        each, size = self.axes[axis], self.x.shape[axis + 1]
        start = at * each.stride - each.before
        first = self.k.index("first", ceil_div(maximum(-start, 0), each.dilation), each.taps)
        end = minimum(ceil_div(size - start, each.dilation), each.taps)
        return first, self.k.index("taps", maximum(end - first, 0), each.taps)

    def _block(
        self, pixel: Index, ranges: list[tuple[Dim, Dim]], number: Dim, first: Dim, count: int
    ) -> None:
        k, dtype = self.k, self.result.dtype
        first = k.index("channel", first, self.result.shape[-1] - count)
        start = Literal(dtype, 1, identity_of(self.combine or "add", dtype))
        totals = {first + at: k.variable(start, "sum") for at in range(count)}
        with self._each_tap(pixel, ranges) as (place, tap):
            if self.inputs == 1 and self.outputs == 1:
                for channel, total in totals.items():
                    self._add(total, self._element(place, channel), channel, tap, 0)
            else:
                self._add_inputs(totals, place, tap, number)
        sums = Matrix(k.local("tile", dtype, count), 0, count)
        for at, total in enumerate(totals.values()):
            k.store(sums.pointer, at, total)
        finish_row(self.context, self.result, sums, pixel, Columns(first, count, count))

    @contextmanager
    def _each_tap(self, pixel: Index, ranges: list[tuple[Dim, Dim]]) -> Iterator[tuple[Index, Dim]]:
        k, place, taps = self.k, [pixel[0]], []
        with ExitStack() as loops:
            for each, at, size, (first, count) in zip(
                self.axes, pixel[1:], self.x.shape[1:], ranges
            ):
                taps.append(first + loops.enter_context(k.loop(count, "t")))
                position = at * each.stride + taps[-1] * each.dilation - each.before
                place.append(k.index("at", position, size - 1))
            yield tuple(place), flatten(tuple(taps), tuple(each.taps for each in self.axes))

    def _add_inputs(self, totals: dict[Dim, Var], place: Index, tap: Dim, number: Dim) -> None:
        k, first = self.k, number * self.inputs
        has_words = self.context.target.has_dsp and self.x.dtype == self.weight.dtype == INT8
        words = self.inputs // 4 if has_words else 0
        if words != 0:
            with k.loop(words, "w") as word:
                self._add_word(
                    totals, flatten((*place, first + word * 4), self.x.shape), tap, word * 4
                )
        rest = self.inputs - words * 4
        copies = rest if isinstance(rest, int) and 0 < rest < 4 else 1
        with k.loop(rest // copies, "i") as step:
            for at in (words * 4 + step + copy for copy in range(copies)):
                element = self._element(place, first + at)
                for channel, total in totals.items():
                    self._add(total, element, channel, tap, at)

    def _add_word(self, totals: dict[Dim, Var], offset: Dim, tap: Dim, at: Dim) -> None:
        """Four inputs at once, as two pairs."""
        k, halves = self.k, ("even_bytes", "odd_bytes")
        data = k.let(k.load_word(self.context.inputs[_stored(self.x)], offset))
        shift = Literal(INT32, 1, int(np.full(2, -self.zero, np.int16).view(INT32)[0]))
        pairs = [k.let(operate(f"{half}_plus", data, shift)) for half in halves]
        for channel, total in totals.items():
            weights = k.let(k.load_word(*self._weight_at(channel, tap, at)))
            for half, pair in zip(halves, pairs):
                k.assign(total, operate("dot_pairs", pair, operate(half, weights), total))

    def _element(self, place: Index, channel: Dim) -> Expr:
        element = cast(Reader(self.context).read(self.x, (*place, channel)), self.result.dtype)
        return self.k.let(element - self.zero if self.zero else element)

    def _add(self, total: Var, element: Expr, channel: Dim, tap: Dim, at: Dim) -> None:
        if self.combine:
            return self.k.assign(total, operate(self.combine, element, total))
        weight = cast(self.k.load(*self._weight_at(channel, tap, at)), total.dtype)
        return self.k.assign(
            total, add_product(MultiplyAdd.plain(total.dtype), total, element, weight)
        )

    def _weight_at(self, channel: Dim, tap: Dim, at: Dim) -> tuple[Pointer, Dim]:
        offset = (channel * self.weight.shape[2] + tap) * self.inputs + at
        return self.context.inputs[_stored(self.weight)], offset


def _stored(value: Value) -> Value:
    """Only reshapes and casts come between, and they leave each element at its position."""
    while value.operands:
        (value,) = value.operands
    return value


def _is_written_in_order(context: KernelContext, source: Value) -> bool:
    body, value = context.body, source
    while (
        (users := body.users[value]) and len(users) == 1 and not isinstance(value.op, ops.Windowed)
    ):
        assert users[0]
        value = users[0].results[0]
    moves = any(isinstance(node.op, ops.Transpose | ops.Insert) for node in body.nodes)
    return (
        isinstance(value.op, ops.Windowed) and not (moves or body.symbols) and source.type.size != 0
    )


def _lead(product: Value, source: Value, result: Value) -> int:
    """The most by which the end of a pixel's output lies past the first input still to be read."""
    assert isinstance(product.op, ops.Windowed)
    images, *sizes, channels = concrete(product.operands[0].shape)
    first = np.arange(images)
    for each, size in zip(product.op.axes, sizes):
        count, before = concrete((each.count, each.before))
        first = np.add.outer(
            first * size, np.clip(np.arange(count) * each.stride - before, 0, size)
        )
    needed = np.minimum.accumulate(first.ravel()[::-1])[::-1] * channels * source.dtype.itemsize
    written = np.arange(1, first.size + 1) * concrete(product.shape[-1:])[0] * result.dtype.itemsize
    return int((written - needed).max())
