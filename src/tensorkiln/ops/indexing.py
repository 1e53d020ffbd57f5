"""Reading and writing at positions that are themselves data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorkiln.base import scalars
from tensorkiln.base.dtypes import BOOL, INT64, Array
from tensorkiln.errors import ModelError, require
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.symbolic import Dim


@dataclass(frozen=True)
class Gather(Op):
    """NumPy's `data[:, ..., i, j]`: index tensors of one shape, for the axes from `axis` on.

    A negative index counts from the end. One that is out of range is an error.
    """

    axis: int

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
class Compact(Op):
    """The positions of the true elements in a list, of which there are `count`."""

    count: Dim

    def infer(self, flags: TensorType) -> TensorType:
        require(flags.dtype == BOOL and flags.rank == 1, f"{flags} is not a list of truth values")
        return TensorType(INT64, (self.count,))

    def evaluate(self, flags: Array) -> Array:
        return np.flatnonzero(flags).astype(INT64)


@dataclass(frozen=True)
class Sort(Op):
    """For [lists, keys, length], the positions that put each list's keys in dictionary order.

    Equal keys stay in their order. NaN is greater than every number.
    """

    descending: bool

    def infer(self, x: TensorType) -> TensorType:
        scalars.result_dtype("less", x.dtype, x.dtype)
        return TensorType(INT64, x.shape[:2])

    def evaluate(self, x: Array) -> Array:
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape) * (
            -1 if self.descending else 1
        )
        positions = np.broadcast_to(np.arange(x.shape[1]), x.shape[:2])
        return np.asarray(np.lexsort([positions, *np.moveaxis(ranks, 2, 0)[::-1]]), INT64)


def scatter(
    data: Value, indices: Sequence[Value], updates: Value, combine: str | None = None
) -> Value:
    return apply(Scatter(combine), data, updates, *indices)


def gather(data: Value, indices: Sequence[Value], axis: int = 0) -> Value:
    return apply(Gather(axis), data, *indices)
