"""Products on narrow operands, of which one step in depth takes a 32-bit word of several."""

from dataclasses import dataclass, field

import numpy as np

from tensorkiln.base.dtypes import FLOAT32, INT32, Array
from tensorkiln.base.narrow import BFLOAT16
from tensorkiln.cpu.ops.packed import PackedConv
from tensorkiln.graph import Op, TensorType
from tensorkiln.ops import BatchMatmul
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, ceil_div, product, round_up
from tensorkiln.targets import MultiplyAdd

BUNDLES = (4, 2, 1)
"""How many steps a bundle of a `ListedConv` can have."""


@dataclass(frozen=True)
class InWords(Op):
    """[runs, run, columns] as [steps, columns] words. Zeros fill each run up to `padded`."""

    padded: int

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(INT32, (x.shape[0] * self.padded * x.dtype.itemsize // 4, x.shape[2]))

    def evaluate(self, x: Array) -> Array:
        bits = np.pad(x.view(f"u{x.itemsize}"), [(0, 0), (0, self.padded - x.shape[1]), (0, 0)])
        parts = bits.reshape(-1, 4 // x.itemsize, x.shape[2])
        words = np.empty((len(parts), x.shape[2], parts.shape[1]), bits.dtype)
        for at in range(parts.shape[1]):
            words[..., at] = parts[:, at]
        return words.view(INT32)[..., 0]


@dataclass(frozen=True)
class DotConv(PackedConv):
    """The data is padded with `fill`. The depth is made of runs, which went through `InWords`."""

    fill: int
    run: int
    instruction: MultiplyAdd = field(repr=False)

    @property
    def depth_unit(self) -> int:
        """The elements that one instruction takes of a row."""
        return self.instruction.depth

    @property
    def run_steps(self) -> int:
        return round_up(self.run, self.depth_unit) // self.instruction.depth

    def runs(self, channels: Dim) -> Dim:
        return product(each.taps for each in self.axes) * (channels // self.groups) // self.run

    def infer(self, x: TensorType, *_: TensorType) -> TensorType:
        dtype = FLOAT32 if self.instruction.sums == FLOAT32 else INT32
        return TensorType(dtype, self.shape(x, self.groups * self.outputs))

    def evaluate(self, x: Array, *packed: Array) -> Array:
        dtype, (runs,) = (
            self.infer(TensorType(x.dtype, x.shape)).dtype,
            concrete([self.runs(x.shape[-1])]),
        )
        numbers = self._numbers(runs * self.run_steps, *packed).astype(dtype)
        by_run = np.moveaxis(numbers, -1, 1).reshape(runs, -1, *numbers.shape[1:-1])
        weight = by_run[:, : self.run].reshape(-1, *numbers.shape[1:-1])
        sums = self._convolved(x.astype(dtype) - self.fill, weight)
        return np.asarray(sums + self.fill * weight.sum(0).ravel() if self.fill else sums, dtype)

    def _numbers(self, steps: int, *packed: Array) -> Array:
        """The weights as [steps, groups, outputs, the depth of a word]."""
        return np.ascontiguousarray(self._unpacked(*packed))[..., None].view(
            self.instruction.weights
        )


@dataclass(frozen=True)
class MatrixConv(DotConv):
    """On a matrix unit, which takes `steps` words at once."""

    steps: int

    @property
    def depth_unit(self) -> int:
        return self.steps * self.instruction.depth


@dataclass(frozen=True)
class ListedConv(DotConv):
    """Each strip of columns, one vector wide, has a list of steps in an order of its own.

    The operands are a vector of words for each entry, its run and its step in that, and where each
    strip's bundles of each size start. A step that is listed twice has the sum of both weights.
    """

    def _numbers(self, steps: int, *packed: Array) -> Array:
        (words, places, bounds), (groups, outputs) = packed, concrete((self.groups, self.outputs))
        lanes, lengths = words.shape[1], np.diff(bounds[:: len(BUNDLES)])
        numbers = np.zeros((steps, groups * ceil_div(outputs, lanes), lanes, 4), INT32)
        at = places.astype(INT32) @ [self.run_steps, 1], np.arange(len(lengths)).repeat(lengths)
        np.add.at(numbers, at, words[..., None].view(self.instruction.weights))
        return numbers.reshape(steps, groups, -1, 4)[:, :, :outputs]


@dataclass(frozen=True)
class RoundedMatmul(BatchMatmul):
    """It rounds both operands to bfloat16."""

    def evaluate(self, left: Array, right: Array) -> Array:
        return super().evaluate(*(x.astype(BFLOAT16).astype(FLOAT32) for x in (left, right)))
