"""Pools, and the convolutions that tensor cores do not take, such as depthwise ones.

A thread takes a run of channels in a strip of neighbouring windows, which share their pixels.
"""

from contextlib import ExitStack

from tensorkiln import ops
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.loop import Expr, Literal, Pointer
from tensorkiln.codegen.loop.expressions import add_product, cast, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.cuda.kernels.builder import both, is_below, is_within
from tensorkiln.cuda.kernels.context import GpuContext, generates
from tensorkiln.cuda.kernels.epilogue import finished, offset_in_output
from tensorkiln.cuda.kernels.runs import run_length, write_runs
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Index, ceil_div, maximum, product, typical, unflatten
from tensorkiln.targets import MultiplyAdd

_THREADS = 128
_MOST_UNROLLED_TAPS = 7
_BUSY_THREADS = 256
"""So many keep a multiprocessor busy."""


@generates(ops.Pool, Role.BY_BAND)
@generates(ops.Conv, Role.BY_BAND, Role.STORED)
@generates(ops.IntegerConv, Role.STORED)
def windows_kernel(context: GpuContext, result: Value) -> None:
    *leading, width, channels = result.shape
    share = typical(result.type.size) // (_BUSY_THREADS * context.gpu.multiprocessors)
    run = run_length(channels, min(max(share, 1), 4))
    length = context.choose("windows_per_thread", 4 if share >= 4 * run else 1, [1, 2, 4, 8])
    counts = (*leading, ceil_div(width, length), channels // run)
    with context.launch(_THREADS) as k, k.one_for_each_thread(product(counts)) as number:
        *line, across, part = k.parts(number, counts)
        strip = _Strip(context, result, (*line, across * length, part * run), length, run)
        strip.add_all_taps()
        write_runs(
            context,
            run=run,
            turns=length,
            position=lambda turn: (across * length + turn, part),
            limits=(width, channels // run),
            element=lambda at, held: finished(
                context, result, (*line, *at), k.load(strip.sums, held)
            ),
            offset=lambda at: offset_in_output(context, result, (*line, *at)),
        )


class _Strip:
    def __init__(
        self, context: GpuContext, result: Value, first: Index, length: int, run: int
    ) -> None:
        assert isinstance(result.op, ops.Windowed)
        self.context, self.k, self.result, self.op = context, context.k, result, result.op
        (self.image, *self.places, self.channel), self.length, self.run = first, length, run
        self.combine = self.op.combine if isinstance(self.op, ops.Pool) else "add"
        self.neutral = Literal(result.dtype, 1, identity_of(self.combine, result.dtype))
        self.sums = self.k.filled("sums", self.neutral, length * run)

    def add_all_taps(self) -> None:
        """The taps of the last axis are unrolled, if they are few."""
        k, (x, *weights), (*others, last) = self.k, self.result.operands, self.op.axes
        together = last.taps if _is_short(last.taps) else 1
        assert isinstance(together, int)
        with k.when(is_below(0, x.type.size)), ExitStack() as loops:
            counts = [*(each.taps for each in others), last.taps // together]
            taps = [loops.enter_context(k.loop(count, "t")) for count in counts]
            number = loops.enter_context(k.loop(weights[0].shape[-3] if weights else 1))
            *line, start = map(ops.Sliding.position, self.op.axes, self.places, taps)
            uses = [(at, tap) for at in range(self.length) for tap in range(together)]
            distances = [at * last.stride + tap * last.dilation for at, tap in uses]
            pixels = {x: self._pixel((*line, start + x), number) for x in dict.fromkeys(distances)}
            factors = [self._weights((*taps[:-1], taps[-1] + x), number) for x in range(together)]
            for (at, tap), distance in zip(uses, distances):
                self._add(at, pixels[distance], factors[tap])

    def _pixel(self, positions: Index, number: Dim) -> Pointer:
        """To spare a branch, the nearest pixel is read in place of padding, and then dropped."""
        k, (x, *weights) = self.k, self.result.operands
        is_inside = k.let(both(*map(is_within, positions, x.shape[1:])))
        inside = [k.at_most(maximum(at, 0), size - 1) for at, size in zip(positions, x.shape[1:])]
        inputs, _, outputs = weights[0].shape[-3:] if weights else (1, 1, 1)
        held = k.local("pixel", self.result.dtype, self.run)
        with k.loop(self.run, unrolled=True) as step, k.scope():
            channel = (self.channel + step) // outputs * inputs + number
            element = self._read(x, (self.image, *inside, channel))
            if isinstance(self.op, ops.IntegerConv):
                element -= self.op.zero
            k.store(held, step, operate("select", is_inside, element, self.neutral))
        return held

    def _weights(self, taps: Index, number: Dim) -> Pointer | None:
        if isinstance(self.op, ops.Pool):
            return None
        k, weights = self.k, self.result.operands[1]
        held = k.local("weights", self.result.dtype, self.run)
        with k.loop(self.run, unrolled=True) as step:
            output = unflatten(self.channel + step, weights.shape[-2:])
            k.store(held, step, self._read(weights, (*taps, number, *output)))
        return held

    def _add(self, window: int, pixel: Pointer, weights: Pointer | None) -> None:
        k = self.k
        with k.loop(self.run, unrolled=True) as step:
            total, element = k.load(self.sums, window * self.run + step), k.load(pixel, step)
            if weights:
                total = add_product(
                    MultiplyAdd.plain(total.dtype), total, element, k.load(weights, step)
                )
            else:
                total = operate(self.combine, element, total)
            k.store(self.sums, window * self.run + step, total)

    def _read(self, value: Value, at: Index) -> Expr:
        return cast(Reader(self.context).read(value, at), self.result.dtype)


def _is_short(taps: Dim) -> bool:
    return isinstance(taps, int) and 0 < taps <= _MOST_UNROLLED_TAPS
