"""`IOBinding`: where a run finds its inputs and leaves its outputs."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from tensorkiln.errors import InputError
from tensorkiln.ort.failures import translated
from tensorkiln.ort.values import OrtValue, is_gpu, on_the_host, tensor_at
from tensorkiln.runtime.dlpack import is_on_a_gpu

Run = Callable[[Mapping[str, Any], Mapping[str, Any]], Mapping[str, Any]]
"""From the inputs and some outputs' buffers to all outputs."""


class IOBinding:
    def __init__(self, session: Any) -> None:
        self._input_names = [x.name for x in session.get_inputs()]
        self._input_names += [x.name for x in session.get_overridable_initializers()]
        self._output_names = [x.name for x in session.get_outputs()]
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | tuple[str, int]] = {}
        """A buffer, or the device on which to make one."""
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        tensor = tensor_at(buffer_ptr, element_type, shape, device_type, device_id)
        self.bind_ortvalue_input(name, OrtValue(tensor))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[_known("input", name, self._input_names)] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[_known("output", name, self._output_names)] = device_type, device_id
        elif element_type is None or shape is None:
            raise translated(InputError("a buffer needs element_type and shape."), ValueError)
        else:
            tensor = tensor_at(buffer_ptr, element_type, shape, device_type, device_id)
            self.bind_ortvalue_output(name, OrtValue(tensor))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[_known("output", name, self._output_names)] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [deepcopy(on_the_host(each)) for each in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """A run waits for its inputs, and ends only when its outputs are complete."""

    synchronize_outputs = synchronize_inputs

    def fill_outputs(self, run: Run, uses_gpu: bool) -> None:
        """Kernels write straight into the buffers that lie where they work."""
        if not self._outputs:
            raise translated(InputError("bind an output first."), RuntimeError)
        feeds = {name: x.data if uses_gpu else on_the_host(x) for name, x in self._inputs.items()}
        given = {name: x.data for name, x in self._outputs.items() if isinstance(x, OrtValue)}
        is_there = uses_gpu and any(map(is_on_a_gpu, [*feeds.values(), *given.values()]))
        results = run(feeds, {name: x for name, x in given.items() if is_on_a_gpu(x) == is_there})
        self._results = [_placed(results[name], place) for name, place in self._outputs.items()]


def _placed(result: Any, place: OrtValue | tuple[str, int]) -> OrtValue:
    if isinstance(place, OrtValue):
        if result is not place.data:
            place.update_inplace(result)
        return place
    if is_gpu(place[0]) == is_on_a_gpu(result):
        return OrtValue(result)
    return OrtValue.ortvalue_from_numpy(on_the_host(result), *place)


def _known(role: str, name: str, names: list[str]) -> str:
    if name not in names:
        raise translated(InputError(f"there is no {role} {name!r}. Bind {names}."), RuntimeError)
    return name
