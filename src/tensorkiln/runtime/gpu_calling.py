"""One run with tensors that are on the GPU already, and stay there."""

from collections.abc import Mapping
from functools import cache
from operator import attrgetter
from typing import Any

from tensorkiln.errors import InputError
from tensorkiln.runtime import feeds
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.calling import Caller, Shape
from tensorkiln.runtime.dlpack import Borrowed, GpuMemory, is_on_a_gpu
from tensorkiln.runtime.library import Context
from tensorkiln.runtime.manifest import TensorInfo

_name_of = cache(attrgetter("name"))
"""NumPy works it out anew each time."""


def has_gpu_tensors(*given: object) -> bool:
    return any(is_on_a_gpu(x) for each in given if isinstance(each, Mapping) for x in each.values())


class GpuCaller(Caller):
    def __init__(self, bundle: Bundle, context: Context) -> None:
        super().__init__(bundle, context)
        self._device = context.library.gpu(context.address)
        self._memory = GpuMemory(self._device)

    def run_on_gpu(self, inputs: Mapping[str, Any], out: Mapping[str, Any]) -> dict[str, Any]:
        """An output whose size depends on data comes as an array on the host."""
        if self._manifest.table:
            raise InputError("tensors on the GPU need the aot executor. Compile the model with it.")
        feeds.require_names(self._manifest.inputs, inputs)
        names = [info.name for info in self._manifest.outputs]
        if not (isinstance(out, Mapping) and out.keys() <= set(names)):
            raise InputError(f"`out` must be a dict whose keys are among {names}.")
        given = [self._input(info, inputs[info.name]) for info in self._manifest.inputs]
        shapes = tuple(each.shape for each in given)
        described = self._pack(*(word for each in given for word in (each.address, *each.shape)))
        results: dict[str, Any] = {}
        borrowed = []
        for info, start, shape in self._shapes.get(shapes) or self._predict(shapes, described):
            if info.name in out:
                borrowed.append(self._destination(info, out[info.name], shape))
                results[info.name], self._outputs[start] = out[info.name], borrowed[-1].address
            elif shape is None:
                results[info.name], self._outputs[start] = None, 0
            else:
                results[info.name] = tensor = self._memory.tensor(info.dtype, shape)
                self._outputs[start] = tensor.address
        self._run_natively(described)
        return (
            dict(zip(results, self._with_allocated(list(results.values()))))
            if self._allocates
            else results
        )

    def _input(self, info: TensorInfo, data: Any) -> Borrowed:
        if is_on_a_gpu(data):
            return self._borrowed(info, data, f"input {info.name!r}")
        array = feeds.as_array(info, data)
        return Borrowed(array.ctypes.data, info.dtype.name, array.shape, array)

    def _destination(self, info: TensorInfo, data: Any, shape: Shape | None) -> Borrowed:
        role = f"the buffer for {info.name!r}"
        if not is_on_a_gpu(data) or (found := self._borrowed(info, data, role)).shape != shape:
            wanted = (
                "cannot be given, since data decides its size"
                if shape is None
                else f"must be on the GPU and have shape {list(shape)}"
            )
            raise InputError(f"with tensors on the GPU, {role} {wanted}.")
        return found

    def _borrowed(self, info: TensorInfo, data: Any, role: str) -> Borrowed:
        found = Borrowed.of(data, role, self._device)
        if found.dtype_name != _name_of(info.dtype):
            raise InputError(f"{role} must be {info.dtype}, not {found.dtype_name}. Convert it.")
        return found
