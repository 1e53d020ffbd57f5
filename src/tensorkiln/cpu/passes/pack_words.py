"""Gives a convolution on narrow operands the best instruction, and its weights in words."""

from collections.abc import Sequence

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT16, INT32, Array, DType, limits
from tensorkiln.cpu.ops.words import DotConv, InWords, ListedConv, MatrixConv
from tensorkiln.cpu.passes.bundles import COST_IN_INT16, listed
from tensorkiln.cpu.passes.panels import in_panels
from tensorkiln.graph import Value, apply
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import product, round_up
from tensorkiln.targets import MatrixUnit, MultiplyAdd, Target
from tensorkiln.targets.products import BYTES_TO_PAIRS


class WordPacker:
    def __init__(
        self, target: Target, axes: Sequence[ops.Sliding], x: Value, weight: Value
    ) -> None:
        self._target, self._axes, self._x = target, tuple(axes), x
        *taps, inputs, self._groups, self._outputs = concrete(weight.shape)
        self.run = inputs * (taps[-1] if axes[-1].dilation == 1 else 1)
        """How many elements of a window are neighbours in memory."""
        self._rows = x.shape[0] * product(each.count for each in axes)
        self._runs = ops.reshape(
            weight, (product(taps) * inputs // self.run, self.run, self._groups * self._outputs)
        )

    def unit(self, instruction: MultiplyAdd) -> MatrixUnit | None:
        unit = self._target.matrix_unit
        return unit if unit and unit.suits(instruction, self._rows, self.run) else None

    def integers(self, zero: int) -> Value:
        """The data moves into the instruction's range, and a constant makes up for that."""
        sums = next(filter(None, (self._shifted(each, zero) for each in self._candidates())))
        assert isinstance(sums.op, DotConv)
        excess = -sums.op.fill * ops.contents(ops.deferred(self._runs)).sum((0, 1), INT32)
        return ops.compute("add", sums, ops.broadcast(ops.constant(excess, INT32), sums.shape))

    def product(self, instruction: MultiplyAdd, data: Value, fill: int = 0) -> Value:
        fields = self._axes, self._groups, self._outputs, fill, self.run, instruction
        op, width = DotConv(*fields), self._target.panel_width(INT32, self._outputs)
        if unit := self.unit(instruction):
            op, width = MatrixConv(*fields, unit.steps), unit.panel_width(self._outputs)
        return apply(op, data, in_panels(self._words(op), self._groups, width))

    def _candidates(self) -> list[MultiplyAdd]:
        """Those that can hold the weights, best first."""
        unit = self._target.matrix_unit
        on_unit = [each for each in (unit.products if unit else ()) if self.unit(each)]
        on_unit.sort(key=lambda each: each.data != self._x.dtype)
        whole = (x for x in (*on_unit, *self._target.products) if x.weights.kind == "i")
        return [each for each in whole if np.can_cast(self._runs.dtype, each.weights)]

    def _shifted(self, instruction: MultiplyAdd, zero: int) -> Value | None:
        x, shift = self._x, _shift(self._x.dtype, instruction.data)
        data = ops.compute("add", ops.cast(x, INT32), shift) if shift else x
        multiply = self._listed if instruction == BYTES_TO_PAIRS else self.product
        return multiply(instruction, ops.cast(data, instruction.data), zero + shift)

    def _listed(self, instruction: MultiplyAdd, data: Value, fill: int) -> Value | None:
        """Unless too many weights are large for that to pay."""
        op = ListedConv(self._axes, self._groups, self._outputs, fill, self.run, instruction)
        lanes = self._target.lanes(INT32)
        strips = ops.contents(in_panels(self._words(op), self._groups, lanes))
        lists = listed(strips)
        if lists.cost >= COST_IN_INT16 * strips.size // lanes or not _are_short(op, strips):
            return None
        places = np.stack(np.divmod(lists.steps, op.run_steps), 1).astype(INT16)
        return apply(op, data, *map(ops.constant, (lists.words, places, lists.bounds)))

    def _words(self, op: DotConv) -> Value:
        numbers = ops.cast(self._runs, op.instruction.weights)
        return apply(InWords(round_up(self.run, op.depth_unit)), numbers)


def _are_short(op: DotConv, strips: Array) -> bool:
    """Whether there is something to list, and an int16 holds each run's number and length."""
    return bool(strips.any()) and max(op.run_steps, strips.shape[1] // op.run_steps) < 2**15


def _shift(given: DType, wanted: DType) -> int:
    return 0 if np.can_cast(given, wanted) else int(limits(wanted)[0] - limits(given)[0])
