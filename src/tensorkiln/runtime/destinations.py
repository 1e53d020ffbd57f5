"""Buffers of the caller's for a model's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import InputError
from tensorkiln.runtime.feeds import viewed
from tensorkiln.runtime.manifest import TensorInfo

_Shapes = Mapping[str, tuple[int, ...] | None]


class Destinations:
    def __init__(
        self, outputs: Sequence[TensorInfo], tensors: Sequence[str], given: Mapping[str, Any]
    ) -> None:
        """`tensors` names the library's outputs, of which a sequence or an optional has several."""
        self._tensors = tensors
        infos = {x.name: x for x in outputs if x.is_numbers}
        if not (isinstance(given, Mapping) and given.keys() <= infos.keys()):
            raise InputError(f"`out` must be a dict whose keys are among {list(infos)}.")
        self._arrays = {name: _writable(infos[name], data) for name, data in given.items()}

    def direct(self, inputs: Sequence[Array], shapes: _Shapes) -> dict[str, Array]:
        """Those that kernels can write themselves. A shape is `None` if it depends on data."""
        self._require(shapes)
        everything = [*inputs, *self._arrays.values()]
        return {
            name: array
            for name, array in self._arrays.items()
            if shapes[name] is not None
            and array.flags.carray
            and sum(np.may_share_memory(array, x) for x in everything) == 1
        }

    def filled(self, results: Sequence[Array]) -> list[Array]:
        named = dict(zip(self._tensors, results))
        self._require({name: array.shape for name, array in named.items()})
        for name, array in self._arrays.items():
            if named[name] is not array:
                array[...] = named[name]
        return list((named | self._arrays).values())

    def _require(self, shapes: _Shapes) -> None:
        for name, array in self._arrays.items():
            if (shape := shapes[name]) is not None and shape != array.shape:
                raise InputError(
                    f"output {name!r} has shape {list(shape)}, "
                    f"but its buffer has {list(array.shape)}."
                )


def _writable(info: TensorInfo, data: Any) -> Array:
    role = f"the buffer for {info.name!r}"
    array = viewed(data, role) if hasattr(data, "__dlpack__") else None
    if array is None or not array.flags.writeable or array.dtype != info.dtype:
        raise InputError(f"{role} must be a writable array of {info.dtype}.")
    return array
