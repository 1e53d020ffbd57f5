"""An int8 convolution on a microcontroller. Two windows at a time are laid out as patches."""

from tensorkiln.base.dtypes import INT8, INT16, INT32
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import address, operate
from tensorkiln.cpu.emit.dots import SUMS_IN_A_ROW
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.direct.pixels import note_lead, stored, when_inside, when_outside
from tensorkiln.cpu.kernels.epilogue import Columns, finish_rows
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.cpu.ops.direct import PatchConv
from tensorkiln.graph import Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, Index, flatten, product, provably_le, round_up, unflatten


@generates(PatchConv, Role.STORED)
def patch_kernel(context: KernelContext, result: Value) -> None:
    patches = _Patches(context, result)
    patches.generate()
    note_lead(context, result, together=min(patches.count, 2))


class _Patches:
    def __init__(self, context: KernelContext, result: Value) -> None:
        assert isinstance(result.op, PatchConv)
        self.context, self.k, self.result, self.op = context, context.k, result, result.op
        self.x, weight = result.operands
        self.data, self.weights = (
            context.inputs[stored(context, each)] for each in result.operands
        )
        _, self.steps, _, self.step = concrete(weight.shape)
        self.depth = self.steps * self.step
        (self.count,) = concrete([product(result.shape[len(context.line) : -1])])
        self.widens = self.step == 4 and self.count > 1
        self.is_in_place = self.x.shape[-1] == self.depth and all(
            each.taps == 1 and each.before == 0 and provably_le(each.extent, size)
            for each, size in zip(self.op.axes, self.x.shape[1:])
        )
        copies = 1 if self.widens else min(self.count, 2)
        if not self.is_in_place:
            self.patches = self.k.scratch("patches", INT8, copies * self.depth)
        if self.widens:
            self.widened = self.k.scratch("widened", INT16, 2 * self.depth)

    def generate(self) -> None:
        k, form = self.k, "words" if self.step == 4 else "vectors"
        if self.count > 1:
            with k.loop(self.count // 2, "pair") as pair:
                pixels = [self._pixel(2 * pair + at) for at in range(2)]
                self._multiply(
                    "two_widened" if self.widens else "two_vectors", pixels, self._two(pair)
                )
        if self.count % 2:
            pixel = self._pixel(self.count - 1)
            self._multiply(form, [pixel], [self._patch(pixel, 0)])

    def _pixel(self, number: Dim) -> Index:
        line = self.context.line
        return (*line, *unflatten(number, self.result.shape[len(line) : -1]))

    def _two(self, pair: Dim) -> list[Expr]:
        if self.is_in_place and not self.widens:
            return [self._patch(self._pixel(2 * pair + at), at) for at in range(2)]
        with self.k.loop(2, "p") as at:
            self._patch(pixel := self._pixel(2 * pair + at), 0 if self.widens else at)
            if self.widens:
                self._widen(pixel, at)
        if self.widens:
            return [address(self.widened)]
        return [address(self.patches, at * self.depth) for at in range(2)]

    def _widen(self, pixel: Index, slot: Dim) -> None:
        """The two patches alternate, so that one instruction loads a step of both."""
        k, copies = self.k, next(each for each in (4, 3, 2, 1) if self.steps % each == 0)
        source, start = (self.data, self._start(pixel)) if self.is_in_place else (self.patches, 0)
        with k.loop(self.steps // copies, "s") as trip:
            for step in (trip * copies + copy for copy in range(copies)):
                word = k.let(k.load_word(source, start + 4 * step))
                for at, half in enumerate(("even_bytes", "odd_bytes")):
                    k.store(self.widened, 8 * step + 4 * slot + 2 * at, operate(half, word), 2)

    def _start(self, pixel: Index) -> Dim:
        place = (each.position(at, 0) for each, at in zip(self.op.axes, pixel[1:]))
        return flatten((pixel[0], *place, 0), self.x.shape)

    def _patch(self, pixel: Index, slot: Dim) -> Expr:
        if self.is_in_place:
            return address(self.data, self._start(pixel))
        named = [self.k.index("pixel", at, size - 1) for at, size in zip(pixel, self.result.shape)]
        self._copy((named[0],), tuple(named[1:]), slot * self.depth)
        return address(self.patches, slot * self.depth)

    def _copy(self, place: Index, windows: Index, to: Dim) -> None:
        """The part of a patch that lies at `place`, which has the image's leading axes."""
        k, axis, channels = self.k, len(place) - 1, self.x.shape[-1]
        if axis == len(windows):
            return self._copy_run(place, to, channels)
        each, size = self.op.axes[axis], self.x.shape[axis + 1]
        if axis < len(windows) - 1 or each.dilation > 1:
            return self._copy_by_tap(place, windows, to)
        first = each.position(windows[axis], 0)
        with when_inside(k, first, size, each.taps) as at:
            self._copy_run((*place, at), to, each.taps * channels)
        for _ in when_outside(k, first, size, each.taps):
            self._copy_by_tap(place, windows, to)
        return None

    def _copy_by_tap(self, place: Index, windows: Index, to: Dim) -> None:
        k, axis = self.k, len(place) - 1
        each, *inner = self.op.axes[axis:]
        size, length = self.x.shape[axis + 1], product(x.taps for x in inner) * self.x.shape[-1]
        with k.loop(each.taps, "t") as tap:
            position, part = each.position(windows[axis], tap), to + tap * length
            with when_inside(k, position, size) as at:
                self._copy((*place, at), windows, part)
            for _ in when_outside(k, position, size):
                k.effect(
                    "fill", address(self.patches, part), Literal(INT8, 1, self.op.zero), length
                )

    def _copy_run(self, place: Index, to: Dim, length: Dim) -> None:
        source = address(self.data, flatten((*place, 0), self.x.shape))
        self.k.effect("copy", address(self.patches, to), source, length)

    def _multiply(self, form: str, pixels: list[Index], patches: list[Expr]) -> None:
        k, (whole, rest) = self.k, divmod(self.op.outputs, SUMS_IN_A_ROW)
        sums = Matrix(k.local("tile", INT32, len(pixels) * SUMS_IN_A_ROW), 0, SUMS_IN_A_ROW)
        for start, trips, length in ((0, whole, SUMS_IN_A_ROW), (whole, min(rest, 1), rest)):
            if trips:
                with k.loop(trips, "c") as trip:
                    first = (start + trip) * SUMS_IN_A_ROW
                    ends = (address(sums.pointer, at) for at in (0, round_up(length, 2)))
                    weights = address(self.weights, first * self.depth)
                    k.effect(f"dot_{form}_{self.steps}", patches[0], weights, *ends, *patches[1:])
                    columns = Columns(first, length, length, is_unrolled=length <= 8)
                    finish_rows(self.context, self.result, sums, pixels, columns)
