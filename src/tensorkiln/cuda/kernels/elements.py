"""A thread for each element of the result: pointwise work, and whatever has no better kernel."""

from contextlib import ExitStack

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import add_product, cast, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.cuda.kernels.builder import both, is_below, is_within
from tensorkiln.cuda.kernels.context import GpuContext, generates
from tensorkiln.cuda.kernels.runs import run_length, write_runs
from tensorkiln.cuda.ops import PIECE_BYTES
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Index, ceil_div, clamp, typical, unflatten
from tensorkiln.targets import MultiplyAdd

_THREADS = 256
_MANY_ELEMENTS = 1 << 17
_MOST_UNROLLED_TAPS = 7


def elements_kernel(context: GpuContext, reader: type[Reader] = Reader) -> None:
    """Where elements are many, each thread takes several."""
    result, count = context.result, context.result.type.size
    piece = min(max(PIECE_BYTES // result.dtype.itemsize, 4), 8)
    usual = piece if typical(count) >= _MANY_ELEMENTS * piece // 4 else 1
    share = context.choose("elements_per_thread", usual, [1, 2, 4, 8])
    run = run_length(count, share)
    with context.launch(_THREADS) as k:
        block = k.task(ceil_div(count, share * _THREADS), work=0)
        write_runs(
            context,
            run=run,
            turns=share // run,
            position=lambda turn: ((block * (share // run) + turn) * _THREADS + k.thread,),
            limits=(count // run,),
            element=lambda at: reader(context).read(result, unflatten(at[0], result.shape)),
            offset=lambda at: at[0],
        )


@generates(ops.Pool, Role.BY_BAND)
@generates(ops.Conv, Role.STORED)
@generates(ops.IntegerConv, Role.STORED)
@generates(ops.Dense, Role.STORED)
@generates(ops.BatchMatmul, Role.STORED, when=lambda value: value.dtype != FLOAT32)
def plain_kernel(context: GpuContext, _: Value) -> None:
    """Pools, depthwise convolutions, and products of the types that tensor cores do not take."""
    elements_kernel(context, _LoopingReader)


class _LoopingReader(Reader):
    def compute(self, value: Value, at: Index, span: object) -> Expr:
        match value.op:
            case ops.Dense() | ops.BatchMatmul():
                return self._product(value, at)
            case ops.Pool(axes, combine):
                return self._window(value, axes, combine, at)
            case ops.Conv(axes) | ops.IntegerConv(axes):
                return self._window(value, axes, "add", at)
        return super().compute(value, at, None)

    def _product(self, value: Value, at: Index) -> Expr:
        k, (left, right), (*batch, row, column) = self.k, value.operands, at
        total = k.variable(Literal(value.dtype, 1, 0), "sum")
        with k.loop(left.shape[-1]) as depth:
            a, b = self.read(left, (*batch, row, depth)), self.read(right, (*batch, depth, column))
            k.assign(total, add_product(MultiplyAdd.plain(value.dtype), total, a, b))
        return total

    def _window(self, value: Value, axes: tuple[ops.Sliding, ...], combine: str, at: Index) -> Expr:
        """To spare a branch, a tap in the padding reads the nearest pixel and is not counted."""
        k, x, (image, *places, channel) = self.k, value.operands[0], at
        total = k.variable(Literal(value.dtype, 1, identity_of(combine, value.dtype)), "sum")
        with k.when(is_below(0, x.type.size)), ExitStack() as scopes:
            taps = [scopes.enter_context(k.loop(x.taps, "t", _is_short(x.taps))) for x in axes]
            positions = [x.position(place, tap) for x, place, tap in zip(axes, places, taps)]
            is_inside, sizes = both(*map(is_within, positions, x.shape[1:])), x.shape[1:]
            nearest = (k.index("at", clamp(n, 0, y - 1), y - 1) for n, y in zip(positions, sizes))
            pixel = (image, *nearest)
            if isinstance(value.op, ops.Pool):
                more = operate(combine, self.read(x, (*pixel, channel)), total)
            else:
                inputs, groups, outputs = value.operands[1].shape[-3:]
                group, output = unflatten(channel, (groups, outputs))
                number = scopes.enter_context(k.loop(inputs))
                a = self.read(x, (*pixel, group * inputs + number))
                b = self.read(value.operands[1], (*taps, number, group, output))
                if isinstance(value.op, ops.IntegerConv):
                    a, b = cast(a, value.dtype) - value.op.zero, cast(b, value.dtype)
                more = add_product(MultiplyAdd.plain(value.dtype), total, a, b)
            k.assign(total, operate("select", is_inside, more, total))
        return total


def _is_short(taps: Dim) -> bool:
    return isinstance(taps, int) and taps <= _MOST_UNROLLED_TAPS
