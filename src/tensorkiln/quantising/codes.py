"""A tensor as bytes, and a product on those."""

from dataclasses import dataclass

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT8, UINT8, Array
from tensorkiln.graph import Value, apply
from tensorkiln.ops import compute
from tensorkiln.portable.products import as_convolution

STEPS = 255
LARGEST_WEIGHT = 127
_TINIEST = 1e-30


@dataclass(frozen=True)
class Coding:
    """In each channel, the byte q stands for (q - zero) * scale."""

    scales: Array
    zeros: Array
    means: Array
    """Of the real numbers."""

    @property
    def shares(self) -> Array:
        return np.asarray(self.scales / self.scales.max())

    def encoded(self, x: Value) -> Value:
        steps = compute("mul", x, along_channels(1 / self.scales, x))
        return to_bytes(
            compute("add", steps, along_channels(self.zeros, x)) if self.zeros.any() else steps
        )

    def decoded(self, codes: Value) -> Value:
        steps = ops.cast(codes, FLOAT32)
        steps = (
            compute("sub", steps, along_channels(self.zeros, codes)) if self.zeros.any() else steps
        )
        return compute("mul", steps, along_channels(self.scales, codes))

    def product(self, layer: Value, codes: Value) -> Value:
        """A bias makes up for the zeros, and for what rounding the weights does to the mean."""
        weights, zero = Weights.of(layer, self.scales), int(self.zeros[0])
        bias = weights.times(zero - self.zeros) + weights.lost(self.means / self.scales)
        return compute("add", real := weights.product(codes, zero), along_channels(bias, real))


@dataclass(frozen=True)
class Weights:
    """A layer's, rounded to bytes with a scale for each column."""

    layer: Value
    exact: Array
    codes: Array
    """Both are [taps, inputs, groups, outputs]."""
    scales: Array

    @staticmethod
    def of(layer: Value, channel_scales: Array) -> "Weights":
        """They take the scales of the data's channels."""
        exact = filters_of(layer)
        exact = exact * by_group(channel_scales, exact)
        scales = np.maximum(np.abs(exact).max((0, 1)) / LARGEST_WEIGHT, _TINIEST)
        return Weights(layer, exact, _rounded(exact / scales), scales)

    def times(self, row: Array) -> Array:
        """For each column, the result on data that is this row everywhere."""
        return np.asarray((_times(row, self.codes) * self.scales).ravel())

    def lost(self, row: Array) -> Array:
        return _times(row, self.exact).ravel() - self.times(row)

    def product(self, codes: Value, zero: int) -> Value:
        axes, x, weight = as_convolution(self.layer)
        filters = ops.reshape(ops.constant(self.codes), weight.shape)
        sums = apply(
            ops.IntegerConv(axes, zero), ops.reshape(codes, x.shape), ops.deferred(filters)
        )
        real = ops.cast(ops.reshape(sums, self.layer.shape), FLOAT32)
        return compute("mul", real, along_channels(self.scales.ravel(), real))


def _rounded(steps: Array) -> Array:
    """The errors of a filter's taps are made to cancel, since neighbouring pixels are alike.

    For that, those that were nearest to a tie round the other way.
    """
    whole = np.rint(steps)
    if len(steps) > 1:
        missing = np.rint((steps - whole).sum(0))
        ranks = np.argsort(np.argsort((whole - steps) * np.sign(missing), 0), 0)
        whole += np.sign(missing) * (ranks < np.abs(missing))
    return np.asarray(whole.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT), INT8)


def filters_of(layer: Value) -> Array:
    weight = ops.contents(ops.deferred(as_convolution(layer)[2]))
    return weight.reshape(-1, *weight.shape[-3:])


def by_group(channels: Array, filters: Array) -> Array:
    """A number for each channel of the data, in a shape that broadcasts to the filters'."""
    return np.asarray(channels, FLOAT32).reshape(filters.shape[2], -1).T[:, :, None]


def _times(row: Array, filters: Array) -> Array:
    return np.asarray(np.einsum("ig,tigo->go", by_group(row, filters)[..., 0], filters))


def to_bytes(steps: Value) -> Value:
    return ops.quantise(steps, ops.full(steps.shape, 0, UINT8), (0, STEPS), UINT8)


def along_channels(numbers: Array, like: Value) -> Value:
    is_uniform = (numbers == numbers[0]).all()
    return ops.broadcast(ops.constant(numbers[0] if is_uniform else numbers, FLOAT32), like.shape)
