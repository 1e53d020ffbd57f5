"""Buffers of the caller's for a model's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorkiln.dtypes import Array
from tensorkiln.errors import InputError
from tensorkiln.runtime.feeds import viewed
from tensorkiln.runtime.manifest import TensorInfo


class Destinations:
    def __init__(self, outputs: Sequence[TensorInfo], given: Mapping[str, Any]) -> None:
        infos = {x.name: x for x in outputs if not (x.is_sequence or x.is_optional)}
        if not (isinstance(given, Mapping) and given.keys() <= infos.keys()):
            raise InputError(f"`out` must be a dict whose keys are among {list(infos)}.")
        self._arrays = {name: _writable(infos[name], data) for name, data in given.items()}

    def direct(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """Those that kernels can write themselves."""
        everything = [*inputs, *self._arrays.values()]
        return {
            name: array
            for name, array in self._arrays.items()
            if array.flags.carray and sum(np.may_share_memory(array, x) for x in everything) == 1
        }

    def filled(self, results: dict[str, Any]) -> dict[str, Any]:
        for name, array in self._arrays.items():
            if array.shape != results[name].shape:
                raise InputError(
                    f"output {name!r} has shape {list(results[name].shape)}, "
                    f"but its buffer has {list(array.shape)}."
                )
            if results[name] is not array:
                array[...] = results[name]
        return results | self._arrays


def _writable(info: TensorInfo, data: Any) -> Array:
    role = f"the buffer for {info.name!r}"
    array = viewed(data, role) if hasattr(data, "__dlpack__") else None
    if array is None or not array.flags.writeable or array.dtype != info.dtype:
        raise InputError(f"{role} must be a writable array of {info.dtype}.")
    return array
