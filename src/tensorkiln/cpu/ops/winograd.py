"""Convolution by Winograd's method: a patch of outputs from fewer multiplications than it has taps.

Filter and data are taken as polynomials and evaluated at a few points. There they multiply one to
one, and the outputs are interpolated from the products.
"""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.codegen.panels import unpack
from tensorkiln.graph import TensorType
from tensorkiln.ops.convolution import Conv
from tensorkiln.ops.movement import concrete
from tensorkiln.ops.sliding import Sliding, Windowed
from tensorkiln.symbolic import ceil_div

_POINTS = {3: (0, -1), 4: (0, 1, -1), 5: (0, 0.75, -0.75, 2), 6: (0, 0.625, -0.625, 1.5, -1.5)}
"""By their number, which counts infinity too. Pairs share work; these sizes round least."""


@dataclass(frozen=True)
class Transforms:
    """Along one axis, the outputs are `result @ ((filter @ taps) * (data @ inputs))`."""

    filter: Array
    data: Array
    result: Array


@cache
def transforms(outputs: int, taps: int, stride: int) -> Transforms:
    """With a stride, every such tap belongs to one phase. The phases' convolutions add up."""
    size = (outputs - 1) * stride + taps
    filters, data, results = [], [], []
    for phase in range(min(stride, taps)):
        own_taps, own_data = (np.eye(count)[phase::stride] for count in (taps, size))
        each = _without_stride(outputs, len(own_taps))
        filters.append(each.filter @ own_taps)
        data.append(each.data @ own_data)
        results.append(each.result)
    return Transforms(np.vstack(filters), np.vstack(data), np.hstack(results))


def _without_stride(outputs: int, taps: int) -> Transforms:
    if taps == 1:
        return Transforms(np.ones((outputs, 1)), np.eye(outputs), np.eye(outputs))
    points, size = np.array(_POINTS[outputs + taps - 1], float), outputs + taps - 1
    others = [np.delete(points, at) for at in range(size - 1)]
    scales = np.array([*(np.prod(point - rest) for point, rest in zip(points, others)), 1])
    data = np.zeros((size, size))
    for row, roots in zip(data, [*others, points]):
        row[: len(roots) + 1] = np.polynomial.polynomial.polyfromroots(roots)
    return Transforms(_powers(points, taps) / scales[:, None], data, _powers(points, outputs).T)


def _powers(points: Array, count: int) -> Array:
    return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])


def patch_lengths(taps: int, stride: int) -> list[int]:
    """How many outputs along an axis a patch can have."""
    longest = ceil_div(taps, stride)
    return [1] if longest == 1 else [size - longest + 1 for size in _POINTS if size > longest]


def on_all_axes(matrices: list[Array]) -> Array:
    return reduce(np.kron, matrices)


@dataclass(frozen=True)
class WinogradConv(Windowed):
    """One group, no dilation, and an operand that is padded to whole patches already.

    The weights come twice, both through `Pack`: as [points * inputs, outputs], and as they were,
    for the patches that the method would get wrong.
    """

    patch: tuple[int, ...]
    outputs: int

    @property
    def transforms(self) -> list[Transforms]:
        taps = concrete(each.taps for each in self.axes)
        return list(map(transforms, self.patch, taps, (each.stride for each in self.axes)))

    @property
    def patches(self) -> list[Sliding]:
        return [
            Sliding((n - 1) * each.stride + each.taps, ceil_div(each.count, n), n * each.stride)
            for each, n in zip(self.axes, self.patch)
        ]

    def infer(self, x: TensorType, panels: TensorType, filters: TensorType) -> TensorType:
        return x.with_shape(self.shape(x, self.outputs))

    def evaluate(self, x: Array, panels: Array, filters: Array) -> Array:
        taps = concrete(each.taps for each in self.axes)
        weight = unpack(filters, self.outputs).reshape(*taps, -1, 1, self.outputs)
        return Conv(self.axes).evaluate(x, weight)
