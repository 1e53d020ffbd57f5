"""Whole layers, for external back ends. Our own devices take the primitives that spell them."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Op, TensorType


@dataclass(frozen=True)
class Softmax(Op):
    """A row that is all minus infinity gives NaN, or zeros if it `is_guarded`."""

    axis: int
    is_guarded: bool

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        peak = x.max(self.axis, keepdims=True, initial=-np.inf)
        weights, is_empty = np.exp(x - peak), self.is_guarded & (peak == -np.inf)
        return np.where(is_empty, 0, weights / weights.sum(self.axis, keepdims=True))


@dataclass(frozen=True)
class Norm(Op):
    """Divides by the root of the mean square plus `epsilon`. A scale and a shift come after it.

    If it `is_centred` it takes the mean away first, which makes it a layer norm.
    """

    axis: int
    epsilon: float
    is_centred: bool

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        if self.is_centred:
            x = x - x.mean(self.axis, keepdims=True)
        return np.asarray(x / np.sqrt((x * x).mean(self.axis, keepdims=True) + self.epsilon))


@dataclass(frozen=True)
class Attention(Op):
    """`softmax(queries @ keys * scale + mask) @ values`, where the mask may be left out."""

    scale: float
    is_guarded: bool
    """As for `Softmax`."""

    def infer(
        self, queries: TensorType, keys: TensorType, values: TensorType, *mask: TensorType
    ) -> TensorType:
        return queries.with_shape((*queries.shape[:-1], values.shape[-1]))

    def evaluate(self, queries: Array, keys: Array, values: Array, *mask: Array) -> Array:
        scores = sum(mask, queries @ keys * self.scale)
        return Softmax(-1, self.is_guarded).evaluate(scores) @ values
