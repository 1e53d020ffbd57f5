"""Constants that a file stores in less room than their elements take: sparse ones, and int4."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorkiln.base.dtypes import INT8, INT64, Array
from tensorkiln.errors import require

_MOST_ELEMENTS = 2**30
_UNFIT = "a sparse tensor's indices do not fit it. Convert the model again."


@dataclass(frozen=True)
class Level:
    """An axis in the order of storage. It is whole, or lists its positions under each parent."""

    size: int
    segments: Array | None
    indices: Array | None


@dataclass(frozen=True)
class Sparsity:
    order: Sequence[int]
    """The axis of each level. Those beyond the tensor's own run within a block."""
    blocked: Sequence[int]
    """For each of those, the axis that it divides."""
    levels: Sequence[Level]

    def dense(self, values: Array, shape: tuple[int, ...]) -> Array:
        rank = len(shape)
        is_whole = sorted(self.order) == list(range(rank + len(self.blocked)))
        require(is_whole and len(self.levels) == len(self.order), _UNFIT)
        require(set(self.blocked) <= set(range(rank)), _UNFIT)
        require(
            math.prod(shape) <= _MOST_ELEMENTS, f"a sparse tensor of {list(shape)} is too large."
        )
        places = dict(zip(self.order, self._places(math.prod(shape))))
        for inner, axis in enumerate(self.blocked, rank):
            block = self.levels[self.order.index(inner)].size
            places[axis] = places[axis] * block + places[inner]
        at = tuple(places[axis] for axis in range(rank))
        fits = all(len(x) == len(values) and ((x >= 0) & (x < n)).all() for x, n in zip(at, shape))
        require(fits, _UNFIT)
        result = np.zeros(shape, values.dtype)
        result[at] = values
        return result

    def _places(self, most: int) -> list[Array]:
        """For each level, the position there of every element."""
        places: list[Array] = []
        parents = 1
        for level in self.levels:
            if level.segments is None or level.indices is None:
                require(0 <= parents * level.size <= most, _UNFIT)
                counts, own = np.full(parents, level.size), np.tile(np.arange(level.size), parents)
            else:
                counts, own = np.diff(level.segments.astype(INT64)), level.indices.astype(INT64)
                require(len(counts) == parents and (counts >= 0).all(), _UNFIT)
                require(counts.sum() == len(own), _UNFIT)
            places, parents = [*(np.repeat(each, counts) for each in places), own], len(own)
        return places


def nibbles(data: Array) -> Array:
    """The low half of each byte comes first."""
    return np.asarray(np.stack([(data << 4).view(INT8), data.view(INT8)], 1).ravel() >> 4)
