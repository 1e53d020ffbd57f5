"""A thread for each element of the result: pointwise work, and whatever has no better kernel."""

from contextlib import ExitStack

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import add_product, cast, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.cuda.kernels.builder import both, is_within
from tensorkiln.cuda.kernels.context import GpuContext, generates
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Index, ceil_div, typical, unflatten
from tensorkiln.targets import MultiplyAdd

_THREADS = 256
_MANY_ELEMENTS = 1 << 20
_MOST_UNROLLED_TAPS = 7


def elements_kernel(context: GpuContext, reader: type[Reader] = Reader) -> None:
    """Where elements are many, each thread takes several, so that their loads overlap."""
    count = context.result.type.size
    usual = 4 if reader is Reader and typical(count) >= _MANY_ELEMENTS else 1
    share = context.choose("elements_per_thread", usual, [1, 2, 4, 8])
    with context.launch(_THREADS) as k:
        block = k.task(ceil_div(count, share * _THREADS), work=0)
        with (
            k.loop(share, unrolled=True) as turn,
            k.below((block * share + turn) * _THREADS + k.thread, count) as number,
        ):
            element = reader(context).read(context.result, unflatten(number, context.result.shape))
            k.store(context.output, number, element)


@generates(ops.Pool, Role.STORED)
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
        k, x, (image, *places, channel) = self.k, value.operands[0], at
        total = k.variable(Literal(value.dtype, 1, identity_of(combine, value.dtype)), "sum")
        with ExitStack() as scopes:
            taps = [scopes.enter_context(k.loop(x.taps, "t", _is_short(x.taps))) for x in axes]
            positions = [x.position(place, tap) for x, place, tap in zip(axes, places, taps)]
            scopes.enter_context(k.when(both(*map(is_within, positions, x.shape[1:]))))
            pixel = (
                image,
                *(k.index("at", n, size - 1) for n, size in zip(positions, x.shape[1:])),
            )
            if isinstance(value.op, ops.Pool):
                k.assign(total, operate(combine, self.read(x, (*pixel, channel)), total))
                return total
            inputs, groups, outputs = value.operands[1].shape[-3:]
            group, output = unflatten(channel, (groups, outputs))
            with k.loop(inputs) as number:
                a = self.read(x, (*pixel, group * inputs + number))
                b = self.read(value.operands[1], (*taps, number, group, output))
                if isinstance(value.op, ops.IntegerConv):
                    a, b = cast(a, value.dtype) - value.op.zero, cast(b, value.dtype)
                k.assign(total, add_product(MultiplyAdd.plain(value.dtype), total, a, b))
        return total


def _is_short(taps: Dim) -> bool:
    return isinstance(taps, int) and taps <= _MOST_UNROLLED_TAPS
