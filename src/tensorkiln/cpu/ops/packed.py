"""Products and pools in the forms that kernels take, each with its own layout of the weights."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base.dtypes import Array, DType
from tensorkiln.codegen.panels import unpack
from tensorkiln.graph import Op, TensorType
from tensorkiln.ops import Dense
from tensorkiln.ops.convolution import Conv
from tensorkiln.ops.movement import concrete
from tensorkiln.ops.sliding import Windowed, taps_of
from tensorkiln.symbolic import Dim


@dataclass(frozen=True)
class PackedDense(Op):
    """`Dense` whose right operand, of `columns` columns, went through `Pack`."""

    columns: Dim
    half: DType | None = None
    """The type whose bits the panels hold, if it is not that of the data."""

    @property
    def name(self) -> str:
        return "dense"

    def infer(self, left: TensorType, panels: TensorType) -> TensorType:
        return Dense().infer(left, left.with_shape((panels.shape[1], self.columns)))

    def evaluate(self, left: Array, panels: Array) -> Array:
        panels = panels if self.half is None else panels.view(self.half).astype(left.dtype)
        return left @ unpack(panels, *concrete([self.columns]))


@dataclass(frozen=True)
class UnpackedDense(Op):
    """`Dense` that reads its right operand where it lies."""

    @property
    def name(self) -> str:
        return "dense"

    def infer(self, left: TensorType, right: TensorType) -> TensorType:
        return Dense().infer(left, right)

    def evaluate(self, left: Array, right: Array) -> Array:
        return left @ right


@dataclass(frozen=True)
class UnpackedConv(Windowed):
    """Likewise. The weights are [taps * inputs, outputs]."""

    groups = 1

    @property
    def name(self) -> str:
        return "conv"

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        return x.with_shape(self.shape(x, weights.shape[1]))

    def evaluate(self, x: Array, weights: Array) -> Array:
        taps = concrete(each.taps for each in self.axes)
        return Conv(self.axes).evaluate(x, weights.reshape(*taps, x.shape[-1], 1, -1))


@dataclass(frozen=True)
class PackedConv(Windowed):
    """The weights are [taps * inputs, outputs] through `Pack`, one group after the other."""

    groups: Dim
    outputs: Dim

    @property
    def name(self) -> str:
        return "conv"

    def infer(self, x: TensorType, panels: TensorType) -> TensorType:
        return panels.with_shape(self.shape(x, self.groups * self.outputs))

    def evaluate(self, x: Array, panels: Array) -> Array:
        return self._convolved(x, self._unpacked(panels))

    def _unpacked(self, panels: Array) -> Array:
        groups, outputs = concrete((self.groups, self.outputs))
        return np.stack([unpack(each, outputs) for each in np.split(panels, groups)], 1)

    def _convolved(self, x: Array, weight: Array) -> Array:
        groups, outputs, *taps = concrete((self.groups, self.outputs, *(a.taps for a in self.axes)))
        shape = (*taps, x.shape[-1] // groups, groups, outputs)
        return Conv(self.axes).evaluate(x, weight.reshape(shape))


@dataclass(frozen=True)
class DepthwiseConv(Windowed):
    """Each channel is a group. The weights are [taps, channels] through `Pack`.

    The data is converted to their type, and `zero` is taken from it.
    """

    zero: int = 0

    def infer(self, x: TensorType, panels: TensorType) -> TensorType:
        return panels.with_shape(self.shape(x, x.shape[-1]))

    def evaluate(self, x: Array, panels: Array) -> Array:
        pairs = zip(
            taps_of(x.astype(panels.dtype) - self.zero, self.axes), unpack(panels, x.shape[-1])
        )
        return np.asarray(sum(seen * weights for (_, seen), weights in pairs))
