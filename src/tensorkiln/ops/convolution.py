"""Convolutions. Weights are [*taps, inputs, groups, outputs], counting the channels of one group.

Padding is zeros.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorkiln.base import scalars
from tensorkiln.base.dtypes import INT8, INT16, INT32, UINT8, Array
from tensorkiln.errors import require
from tensorkiln.graph import TensorType, Value, apply
from tensorkiln.ops.movement import concrete
from tensorkiln.ops.sliding import Sliding, Windowed, taps_of


@dataclass(frozen=True)
class Filtered(Windowed):
    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        *_, inputs, groups, outputs = weight.shape
        require(x.shape[-1] == inputs * groups, f"cannot convolve {x} with {weight}")
        scalars.result_dtype("mul", x.dtype, weight.dtype)
        return x.with_shape(self.shape(x, groups * outputs))


@dataclass(frozen=True)
class Conv(Filtered):
    def evaluate(self, x: Array, weight: Array) -> Array:
        return np.asarray(sum(_mix(seen, weight[tap]) for tap, seen in taps_of(x, self.axes)))


@dataclass(frozen=True)
class ConvTranspose(Filtered):
    """The windows are the operand's positions, and slide over a result that is `count` long."""

    def evaluate(self, x: Array, weight: Array) -> Array:
        sizes = concrete(each.count for each in self.axes)
        result = np.zeros((len(x), *sizes, weight.shape[-2] * weight.shape[-1]), x.dtype)
        for tap in np.ndindex(weight.shape[:-3]):
            places = [
                np.arange(length) * each.stride + at * each.dilation - each.before
                for length, at, each in zip(x.shape[1:], tap, self.axes)
            ]
            inside = [(at >= 0) & (at < size) for at, size in zip(places, sizes)]
            kept = np.ix_(*(at[flags] for at, flags in zip(places, inside)))
            result[:, *kept] += _mix(x, weight[tap])[:, *np.ix_(*inside)]
        return result


@dataclass(frozen=True)
class IntegerConv(Windowed):
    """Sums of (x - zero) * weight in int32, for 8-bit data and weights of up to 16 bits."""

    zero: int

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        require(
            x.dtype in (INT8, UINT8) and weight.dtype in (INT8, INT16),
            f"cannot convolve {x} with {weight}",
        )
        return Conv(self.axes).infer(*(TensorType(INT32, each.shape) for each in (x, weight)))

    def evaluate(self, x: Array, weight: Array) -> Array:
        return Conv(self.axes).evaluate(x.astype(INT32) - self.zero, weight.astype(INT32))


def _mix(x: Array, weight: Array) -> Array:
    inputs, groups, outputs = weight.shape
    rows = x.reshape(np.prod(x.shape[:-1]), groups, inputs).swapaxes(0, 1)
    mixed: Array = (rows @ weight.swapaxes(0, 1)).swapaxes(0, 1)
    return mixed.reshape(*x.shape[:-1], groups * outputs)


def conv(x: Value, weight: Value, axes: Sequence[Sliding]) -> Value:
    return apply(Conv(tuple(axes)), x, weight)


def conv_transpose(x: Value, weight: Value, axes: Sequence[Sliding]) -> Value:
    return apply(ConvTranspose(tuple(axes)), x, weight)
