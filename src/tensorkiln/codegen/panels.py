"""Weights as panels: strips of a few columns, each of which is contiguous in memory."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.graph import TensorType, Value, apply
from tensorkiln.ops.movement import View
from tensorkiln.symbolic import Index, Shape, ceil_div, minimum


@dataclass(frozen=True)
class Pack(View):
    """[K, N] as panels of `width` columns, [panels, K, width]. The last column pads."""

    width: int

    def infer(self, x: TensorType) -> TensorType:
        depth, columns = x.shape
        return x.with_shape((ceil_div(columns, self.width), depth, self.width))

    def evaluate(self, x: Array) -> Array:
        depth, columns = x.shape
        whole, rest = divmod(columns, self.width)
        packed = np.empty((ceil_div(columns, self.width), depth, self.width), x.dtype)
        packed[:whole] = x[:, : columns - rest].reshape(depth, whole, self.width).swapaxes(0, 1)
        if rest:
            packed[whole] = x[:, np.minimum(np.arange(self.width) - rest, -1)]
        return packed

    def source_index(self, at: Index, source: Shape) -> Index:
        panel, row, column = at
        position = panel * self.width + column
        return row, position if source[1] % self.width == 0 else minimum(position, source[1] - 1)


def unpack(panels: Array, columns: int) -> Array:
    count, depth, width = panels.shape
    return panels.swapaxes(0, 1).reshape(depth, count * width)[:, :columns]


def pack(x: Value, width: int) -> Value:
    return apply(Pack(width), x)
