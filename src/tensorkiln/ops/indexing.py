"""Reading and writing at positions that are themselves data."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorkiln.base import scalars
from tensorkiln.base.dtypes import Array
from tensorkiln.errors import ModelError, require
from tensorkiln.graph import Op, TensorType, Value, apply


@dataclass(frozen=True)
class Gather(Op):
    """NumPy's `data[:, ..., i, j]`: index tensors of one shape, for the axes from `axis` on.

    A negative index counts from the end. One that is out of range is an error.
    """

    axis: int
    is_inside: bool = field(default=False, repr=False)
    """Whether the indices are known to lie from 0 to below their sizes, and so need no check."""

    def infer(self, data: TensorType, *indices: TensorType) -> TensorType:
        end = self.axis + len(indices)
        require(end <= data.rank, f"{data} has too few axes for {len(indices)} indices")
        require(len({index.shape for index in indices}) == 1, "indices must have one shape")
        require(
            all(index.dtype.kind == "i" for index in indices), "indices must be signed integers"
        )
        return data.with_shape((*data.shape[: self.axis], *indices[0].shape, *data.shape[end:]))

    def evaluate(self, data: Array, *indices: Array) -> Array:
        for index, size in zip(indices, data.shape[self.axis :]):
            if (outside := index[(index < -size) | (index >= size)]).size:
                raise ModelError(f"index {outside.flat[0]} is outside an axis of size {size}")
        where: tuple[Any, ...] = (*[slice(None)] * self.axis, *indices, ...)
        return np.asarray(data[where])


@dataclass(frozen=True)
class Scatter(Op):
    """`data` with `data[i, j] = combine(data[i, j], updates)`, for one index after the other."""

    combine: str | None

    def infer(self, data: TensorType, updates: TensorType, *indices: TensorType) -> TensorType:
        picked = Gather(0).infer(data, *indices)
        require(updates == picked, f"the updates are {updates}, not {picked}")
        if self.combine:
            scalars.result_dtype(self.combine, data.dtype, data.dtype)
        return data

    def evaluate(self, data: Array, updates: Array, *indices: Array) -> Array:
        Gather(0).evaluate(data, *indices)
        result = data.copy()
        for at in np.ndindex(indices[0].shape):
            place, update = tuple(index[at] for index in indices), updates[at]
            combine = scalars.SCALARS[self.combine].evaluate if self.combine else lambda _, x: x
            result[place] = combine(result[place], update)
        return result


@dataclass(frozen=True)
class Sample(Op):
    """Weighted pixels of [images, *space, channels], combined by `add` or `max`.

    The further operands say for each place of the result which image it reads, and then give two
    tensors [taps, *places] for each axis of space: positions and their weights. Every combination
    of taps is a pixel, unless a position lies outside its axis. In a `max`, no weight gives 0.
    """

    combine: str

    def infer(self, data: TensorType, images: TensorType, *taps: TensorType) -> TensorType:
        assert len(taps) == 2 * (data.rank - 2) and all(x.shape[1:] == images.shape for x in taps)
        return data.with_shape((*images.shape, data.shape[-1]))

    def evaluate(self, data: Array, images: Array, *taps: Array) -> Array:
        Gather(0).evaluate(np.empty(len(data)), images)
        start = scalars.identity_of(self.combine, data.dtype)
        total = np.full((*images.shape, data.shape[-1]), start, data.dtype)
        for chosen in itertools.product(*map(zip, taps[::2], taps[1::2])):
            places, weights = zip(*chosen)
            counts = np.all([(x >= 0) & (x < n) for x, n in zip(places, data.shape[1:])], 0)
            weight = np.prod(weights, 0)[counts, None]
            term = data[images[counts], *(x[counts] for x in places)] * weight
            term = np.where(weight == 0, 0, term) if self.combine == "max" else term
            total[counts] = scalars.REDUCTIONS[self.combine](total[counts], term)
        return total


def scatter(
    data: Value, indices: Sequence[Value], updates: Value, combine: str | None = None
) -> Value:
    return apply(Scatter(combine), data, updates, *indices)


def gather(data: Value, indices: Sequence[Value], axis: int = 0) -> Value:
    return apply(Gather(axis), data, *indices)
