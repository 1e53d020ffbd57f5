"""Any convolution, one product at a time."""

from tensorkiln.base.dtypes import DType
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, Var
from tensorkiln.codegen.loop.expressions import add_product, cast
from tensorkiln.codegen.reader import Reader
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.direct.pixels import Window, each_pixel, note_lead, stored
from tensorkiln.cpu.kernels.epilogue import Columns, finish_row
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.ops.direct import DirectConv
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Index
from tensorkiln.targets import MultiplyAdd

_BLOCK = 4
"""How many output channels share each element that is loaded."""


@generates(DirectConv, Role.STORED_AS_ANY_TYPE, Role.STORED)
def direct_kernel(context: KernelContext, result: Value) -> None:
    _Scalar(context, result).generate()
    note_lead(context, result)


class _Scalar:
    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, DirectConv)
        self.context, self.k, self.result, self.op = context, context.k, result, result.op
        self.x, self.weight = result.operands
        self.groups, self.outputs, self.taps, self.inputs = self.weight.shape
        self.by_channel = self.inputs == 1 and self.outputs == 1

    def generate(self) -> None:
        k = self.k
        runs, length = (1, self.groups) if self.by_channel else (self.groups, self.outputs)
        with each_pixel(self.context, self.result) as pixel:
            window = Window(k, self.op.axes, self.x, pixel)
            with k.loop(runs, "g") as run:
                with k.loop(length // _BLOCK, "c") as block:
                    self._block(pixel, window, run, run * length + block * _BLOCK, _BLOCK)
                with k.loop(length % _BLOCK, "c") as rest:
                    self._block(
                        pixel, window, run, run * length + length // _BLOCK * _BLOCK + rest, 1
                    )

    def _block(self, pixel: Index, window: Window, group: Dim, first: Dim, count: int) -> None:
        k, dtype = self.k, self.result.dtype
        first = k.index("channel", first, self.result.shape[-1] - count)
        totals = {first + at: k.variable(Literal(dtype, 1, 0), "sum") for at in range(count)}
        with window.each_tap() as (place, tap):
            if self.by_channel:
                for channel, total in totals.items():
                    self._add(total, self._element(place, channel), channel, tap, 0)
            else:
                self._add_inputs(totals, place, tap, group)
        sums = Matrix(k.local("tile", dtype, count), 0, count)
        for at, total in enumerate(totals.values()):
            k.store(sums.pointer, at, total)
        finish_row(self.context, self.result, sums, pixel, Columns(first, count, count))

    def _add_inputs(self, totals: dict[Dim, Var], place: Index, tap: Dim, group: Dim) -> None:
        copies = _copies(self.inputs)
        with self.k.loop(self.inputs // copies, "i") as step:
            for at in (step * copies + copy for copy in range(copies)):
                element = self._element(place, group * self.inputs + at)
                for channel, total in totals.items():
                    self._add(total, element, channel, tap, at)

    def _element(self, place: Index, channel: Dim) -> Expr:
        element = Reader(self.context).read(self.x, (*place, channel))
        return self.k.let(_centred(element, self.op.zero, self.result.dtype))

    def _add(self, total: Var, element: Expr, channel: Dim, tap: Dim, at: Dim) -> None:
        offset = (channel * self.taps + tap) * self.inputs + at
        weight = self.k.load(self.context.inputs[stored(self.context, self.weight)], offset)
        weight = _centred(weight, self.op.weight_zero, total.dtype)
        self.k.assign(total, add_product(MultiplyAdd.plain(total.dtype), total, element, weight))


def _copies(inputs: Dim) -> int:
    return next(each for each in (4, 3, 2, 1) if inputs % each == 0)


def _centred(x: Expr, zero: int, dtype: DType) -> Expr:
    return cast(x, dtype) - zero if zero else cast(x, dtype)
