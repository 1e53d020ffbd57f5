"""Convolutions and pools that finish one pixel after the other, for the least memory."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base.dtypes import INT32, Array, is_float
from tensorkiln.graph import TensorType, Value
from tensorkiln.ops.convolution import Conv
from tensorkiln.ops.movement import View, concrete
from tensorkiln.ops.sliding import Pool, Sliding, Windowed
from tensorkiln.symbolic import Index, Shape


@dataclass(frozen=True)
class DirectConv(Windowed):
    """The weights are [groups, outputs, taps, inputs].

    Integers have their zero points taken from them, and are summed in int32 at least.
    """

    zero: int = 0
    weight_zero: int = 0

    @property
    def name(self) -> str:
        return "conv"

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        dtype = x.dtype if is_float(x.dtype) else np.promote_types(x.dtype, INT32)
        return TensorType(dtype, self.shape(x, weight.shape[0] * weight.shape[1]))

    def evaluate(self, x: Array, weight: Array) -> Array:
        dtype = x.dtype if is_float(x.dtype) else np.promote_types(x.dtype, INT32)
        groups, outputs, _, inputs = weight.shape
        shape = (*concrete(each.taps for each in self.axes), inputs, groups, outputs)
        filters = weight.transpose(2, 3, 0, 1).reshape(shape).astype(dtype) - self.weight_zero
        return Conv(self.axes).evaluate(x.astype(dtype) - self.zero, filters)


@dataclass(frozen=True)
class PatchConv(Windowed):
    """Sums of products of int8, in which the padding is `zero` and nothing is taken from the data.

    The weights are [outputs / 2, steps, 2, step], and the steps run through taps and inputs.
    """

    zero: int
    outputs: int

    @property
    def name(self) -> str:
        return "conv"

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        return TensorType(INT32, self.shape(x, self.outputs))

    def evaluate(self, x: Array, weight: Array) -> Array:
        taps = int(np.prod(concrete(each.taps for each in self.axes)))
        rows = weight.swapaxes(1, 2).reshape(2 * len(weight), -1)
        rows = rows[: self.outputs, : taps * x.shape[-1]]
        centred = DirectConv(self.axes, self.zero).evaluate(x, rows.reshape(1, len(rows), taps, -1))
        return np.asarray(centred + self.zero * rows.sum(1, INT32))


@dataclass(frozen=True)
class PairedDepthwise(Windowed):
    """On int8, with `zero` taken from the data. The weights are [taps, channels]."""

    zero: int

    @property
    def name(self) -> str:
        return "conv"

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        return TensorType(INT32, self.shape(x, x.shape[-1]))

    def evaluate(self, x: Array, weight: Array) -> Array:
        return DirectConv(self.axes, self.zero).evaluate(x, weight.T[:, None, :, None])


@dataclass(frozen=True)
class DirectPool(Pool):
    @property
    def name(self) -> str:
        return "pool"


DIRECT = (DirectConv, PatchConv, PairedDepthwise, DirectPool)


@dataclass(frozen=True)
class Lines(View):
    """Ends a layer of a chain. It works on line i of `count` at tick `delay + i * period`."""

    count: int
    period: int
    delay: int
    kept: int
    """How many lines its readers need at a time."""
    leads: tuple[tuple[int, int], ...] = ()
    """For the last, the kernel's leads over its inputs."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def source_index(self, at: Index, shape: Shape) -> Index:
        return at


def pools_everything(value: Value) -> bool:
    if not isinstance(value.op, DirectPool):
        return False
    sizes = value.operands[0].shape[1:]
    return all(each == Sliding(n, 1, each.stride) for each, n in zip(value.op.axes, sizes))
