"""An int8 depthwise convolution on a microcontroller, which multiplies pairs of int16."""

from collections.abc import Iterator

import numpy as np

from tensorkiln.base.dtypes import INT32
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, Pointer, Var
from tensorkiln.codegen.loop.expressions import address, operate
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.direct.pixels import each_pixel, note_lead, stored, when_inside
from tensorkiln.cpu.kernels.epilogue import Columns, finish_row
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.ops.direct import PairedDepthwise
from tensorkiln.graph import Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, Index, flatten

_MOST_UNROLLED = 16


@generates(PairedDepthwise, Role.STORED)
def paired_depthwise_kernel(context: KernelContext, result: Value) -> None:
    _Paired(context, result).generate()
    note_lead(context, result)


class _Paired:
    """A block of channels is held in four sums, or in two if eight channels fill two vectors."""

    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, PairedDepthwise)
        self.context, self.k, self.result, self.op = context, context.k, result, result.op
        self.x, (self.channels,) = result.operands[0], concrete(result.shape[-1:])
        self.data, self.weights = (
            context.inputs[stored(context, each)] for each in result.operands
        )
        self.lanes = context.lanes(INT32) if self.channels % 8 == 0 else 1
        self.block = 4 if self.lanes == 1 else 8 if self.channels % 16 else 16
        self.taps = concrete(each.taps for each in self.op.axes)

    def generate(self) -> None:
        k, zeros = self.k, Literal(INT32, self.lanes, 0)
        with (
            each_pixel(self.context, self.result) as pixel,
            k.loop(self.channels // self.block, "c") as block,
        ):
            first = block * self.block
            totals = [k.variable(zeros, "sum") for _ in range(self.block // self.lanes)]
            for place, tap in self._each_tap(pixel, pixel[:1], ()):
                self._add(
                    totals, flatten((*place, first), self.x.shape), tap * self.channels + first
                )
            columns = Columns(first, self.block, self.block)
            finish_row(self.context, self.result, self._in_order(totals), pixel, columns)

    def _each_tap(self, pixel: Index, place: Index, taps: Index) -> Iterator[tuple[Index, Dim]]:
        """Yields inside the code for each. The last axes are unrolled, as far as that is modest."""
        if (axis := len(taps)) == len(self.taps):
            yield place, flatten(taps, self.taps)
            return
        copies = self.taps[axis] if np.prod(self.taps[axis:]) <= _MOST_UNROLLED else 1
        with self.k.loop(self.taps[axis] // copies, "t") as trip:
            for tap in (trip + copy for copy in range(copies)):
                position = self.op.axes[axis].position(pixel[axis + 1], tap)
                with when_inside(self.k, position, self.x.shape[axis + 1]) as at:
                    yield from self._each_tap(pixel, (*place, at), (*taps, tap))

    def _add(self, totals: list[Var], data: Dim, weights: Dim) -> None:
        pairs = self._pairs(self.data, data, self.op.zero), self._pairs(self.weights, weights, 0)
        for x, weight, low, high in zip(*pairs, totals[::2], totals[1::2]):
            self.k.assign(low, operate("add_low_product", x, weight, low))
            self.k.assign(high, operate("add_high_product", x, weight, high))

    def _pairs(self, pointer: Pointer, offset: Dim, zero: int) -> Iterator[Expr]:
        k, shift = self.k, int(np.full(2, -zero, np.int16).view(INT32)[0])
        if self.lanes > 1:
            for start in range(0, self.block, 8):
                pairs = k.load_word(pointer, offset + start, self.lanes)
                yield k.let(operate("add_pairs", pairs, shift) if zero else pairs)
            return
        word = k.let(k.load_word(pointer, offset))
        for half in ("even_bytes", "odd_bytes"):
            yield k.let(operate(f"{half}_plus", word, shift) if zero else operate(half, word))

    def _in_order(self, totals: list[Var]) -> Matrix:
        tile = self.k.local("tile", INT32, self.block)
        if self.lanes == 1:
            for channel, total in zip((0, 2, 1, 3), totals):
                self.k.store(tile, channel, total)
        else:
            for at in range(0, len(totals), 2):
                self.k.effect("interleave", address(tile, at * self.lanes), *totals[at : at + 2])
        return Matrix(tile, 0, self.block)
