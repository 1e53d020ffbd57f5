"""Reading past the ends of an axis."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import require
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.ops.movement import View, broadcast, concrete, reshape
from tensorkiln.symbolic import Dim, Index, Shape, clamp, maximum, minimum


@dataclass(frozen=True)
class Pad(Op):
    """Position i of `size` is the operand's i - `before`, or from `fill` if there is none."""

    axis: int
    before: Dim
    size: Dim

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        require(fill == x.with_axis(self.axis, self.size), f"cannot pad {x} with {fill}")
        return fill

    def evaluate(self, x: Array, fill: Array) -> Array:
        before, size = concrete((self.before, self.size))
        sources = np.arange(size) - before
        inside = (sources >= 0) & (sources < x.shape[self.axis])
        result = fill.copy()
        np.moveaxis(result, self.axis, 0)[inside] = np.moveaxis(x, self.axis, 0)[sources[inside]]
        return result


@dataclass(frozen=True)
class Extend(View):
    """Like `Pad`, but goes on with the operand's own elements: `edge`, `reflect` or `wrap`."""

    axis: int
    before: Dim
    size: Dim
    mode: str

    def infer(self, x: TensorType) -> TensorType:
        return x.with_axis(self.axis, self.size)

    def evaluate(self, x: Array) -> Array:
        (size,) = concrete([self.size])
        return x.take(
            concrete(self._source(at, x.shape[self.axis]) for at in range(size)), self.axis
        )

    def source_index(self, at: Index, source: Shape) -> Index:
        position = self._source(at[self.axis], source[self.axis])
        return (*at[: self.axis], position, *at[self.axis + 1 :])

    def _source(self, position: Dim, length: Dim) -> Dim:
        offset = position - self.before
        if self.mode == "edge":
            return clamp(offset, 0, length - 1)
        if self.mode == "wrap":
            return offset % maximum(length, 1)
        period = maximum(2 * length - 2, 1)
        return minimum(offset % period, period - offset % period)


def pad(x: Value, axis: int, before: Dim, after: Dim, fill: Value) -> Value:
    """Negative amounts cut."""
    if before == 0 and after == 0:
        return x
    shape = x.type.with_axis(axis, x.shape[axis] + before + after).shape
    return apply(Pad(axis, before, shape[axis]), x, broadcast(reshape(fill, ()), shape))
