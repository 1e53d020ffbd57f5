"""Reading at positions that are themselves data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorkiln.dtypes import Array
from tensorkiln.errors import ModelError, require
from tensorkiln.graph import Op, TensorType, Value, apply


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


def gather(data: Value, indices: Sequence[Value], axis: int = 0) -> Value:
    return apply(Gather(axis), data, *indices)
