"""A decoder's cache: memory that lasts from run to run, to which each run adds some positions.

It holds a [positions, features] matrix for each group of heads, in panels, so that a product reads
it where it lies. The panels of a `turned` matrix run along the positions, and else along the
features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array, DType
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.ops.movement import View, concrete
from tensorkiln.symbolic import Dim, Index, Shape, ceil_div

PANEL = 16


def place_in_cache(at: Sequence[Any], turned: bool) -> tuple[Any, ...]:
    """For indices that are sizes or arrays."""
    group, position, feature = at
    depth, column = (feature, position) if turned else (position, feature)
    return group, column // PANEL, depth, column % PANEL


@dataclass(frozen=True)
class Cache(Op):
    """As the last run left it. Nothing clears it, and to the interpreter every run is the first."""

    label: str
    type: TensorType

    def infer(self) -> TensorType:
        return self.type

    def evaluate(self) -> Array:
        return np.zeros(concrete(self.type.shape), self.type.dtype)


@dataclass(frozen=True)
class Append(Op):
    """The cache with new positions from `start` on. It takes the storage of the old one."""

    start: Dim
    turned: bool

    def infer(self, cache: TensorType, new: TensorType) -> TensorType:
        return cache

    def evaluate(self, cache: Array, new: Array) -> Array:
        result, (group, position, feature) = cache.copy(), np.indices(new.shape)
        (start,) = concrete([self.start])
        result[place_in_cache((group, position + start, feature), self.turned)] = new
        return result


@dataclass(frozen=True)
class Held(View):
    """The first `length` positions of a cache, as [groups, length, features]."""

    length: Dim
    features: int
    turned: bool

    def infer(self, cache: TensorType) -> TensorType:
        return cache.with_shape((cache.shape[0], self.length, self.features))

    def evaluate(self, cache: Array) -> Array:
        at = np.indices(concrete((len(cache), self.length, self.features)))
        return np.asarray(cache[place_in_cache(tuple(at), self.turned)])

    def source_index(self, at: Index, source: Shape) -> Index:
        return place_in_cache(at, self.turned)


def cache(label: str, dtype: DType, shape: tuple[int, int, int], turned: bool) -> Value:
    """With room for matrices of this shape."""
    groups, positions, features = shape
    depth, columns = (features, positions) if turned else (positions, features)
    return apply(Cache(label, TensorType(dtype, (groups, ceil_div(columns, PANEL), depth, PANEL))))


@dataclass(frozen=True)
class Continue(Op):
    """[batch, heads, `size`, features]: a row's past up to its start, its new part, zeros."""

    size: Dim

    def infer(self, past: TensorType, new: TensorType, starts: TensorType) -> TensorType:
        return past.with_axis(2, self.size)

    def evaluate(self, past: Array, new: Array, starts: Array) -> Array:
        result = np.zeros(concrete((*past.shape[:2], self.size, past.shape[3])), past.dtype)
        for row, old, added, start in zip(result, past, new, starts):
            row[:, : min(start, old.shape[1])] = old[:, :start]
            row[:, start : start + added.shape[1]] = added[:, : row[:, start:].shape[1]]
        return result
