"""One run, from arrays to arrays. Every microsecond here is added to every call."""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import NO_MEMORY, InputError, RunError
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.destinations import Destinations
from tensorkiln.runtime.feeds import check_shapes
from tensorkiln.runtime.library import Context
from tensorkiln.runtime.manifest import TensorInfo
from tensorkiln.runtime.stepper import Observer, Stepper

Shape = tuple[int, ...]
_REMEMBERED_SHAPES = 1024

_address_of, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer


class Caller:
    """The C structs of inputs and outputs are 64-bit words: for each tensor, pointer and sizes."""

    def __init__(self, bundle: Bundle, context: Context) -> None:
        manifest = bundle.manifest
        self.context, self._bundle, self._manifest = context, bundle, manifest
        self._pack = struct.Struct(f"{sum(1 + len(x.shape) for x in manifest.inputs)}q").pack
        self._starts = [0]
        for info in manifest.outputs:
            self._starts.append(self._starts[-1] + 1 + len(info.shape))
        self._outputs = (ctypes.c_int64 * self._starts[-1])()
        self._allocates = False
        self._shapes: dict[tuple[Shape, ...], list[tuple[TensorInfo, int, Shape | None]]] = {}

    def run(
        self,
        inputs: Sequence[Array],
        out: Destinations | None = None,
        observer: Observer | None = None,
    ) -> Sequence[Array]:
        """A run that raises leaves the model's state as it was."""
        words: list[int] = []
        shapes = []
        for array in inputs:
            shapes.append(shape := array.shape)
            words.append(_address(array))
            words += shape
        described, key = self._pack(*words), tuple(shapes)
        plan = self._shapes.get(key) or self._predict(key, described)
        buffers = out and out.direct(inputs, {info.name: shape for info, _, shape in plan})
        results: list[Array | None] = []
        try:
            for info, start, expected in plan:
                result = buffers.get(info.name) if buffers else None
                if result is None and expected is not None:
                    result = np.empty(expected, info.dtype)
                results.append(result)
                self._outputs[start] = 0 if result is None else _address(result)
        except (MemoryError, ValueError) as error:
            raise InputError(f"output {info.name!r}: {NO_MEMORY}") from error
        if not (self._manifest.table or self._allocates):
            self._run_natively(described)
            return out.filled(results) if out else results  # type: ignore[arg-type, return-value]
        with self._undone_on_failure():
            if self._manifest.table:
                stepper = Stepper(self._bundle, self.context, inputs, described, observer)
                arrays = stepper.run(self._manifest.outputs, results)
            else:
                self._run_natively(described)
                arrays = self._with_allocated(results)
            return out.filled(arrays) if out else arrays

    def _run_natively(self, described: bytes) -> None:
        context = self.context
        if status := context.library.run(context.address, described, self._outputs):
            context.check(status)

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """The library sees to that itself, but only for a whole run, and for its own refusals."""
        before = self.context.state.copy()
        try:
            yield
        except BaseException:
            self.context.state[:] = before
            raise

    def _predict(
        self, shapes: tuple[Shape, ...], described: bytes
    ) -> list[tuple[TensorInfo, int, Shape | None]]:
        """Checks the inputs' shapes. Gives the outputs', or `None` where they depend on data."""
        check_shapes(self._manifest.inputs, shapes)
        if self.context.library.output_shapes(self.context.address, described, self._outputs):
            given = ", ".join(
                f"{info.name} {list(x)}" for info, x in zip(self._manifest.inputs, shapes)
            )
            raise RunError(f"{self.context.error()}. The inputs are: {given}.")
        found = zip(self._manifest.outputs, self._starts, self._reported_shapes())
        plan = [(info, start, None if -1 in shape else shape) for info, start, shape in found]
        self._allocates = any(shape is None for _, _, shape in plan)
        if len(self._shapes) >= _REMEMBERED_SHAPES:
            self._shapes.clear()
        self._shapes[shapes] = plan
        return plan

    def _reported_shapes(self) -> list[Shape]:
        return [tuple(self._outputs[a + 1 : b]) for a, b in zip(self._starts, self._starts[1:])]

    def _with_allocated(self, results: list[Array | None]) -> list[Array]:
        try:
            found = zip(self._manifest.outputs, self._starts, self._reported_shapes())
            return [
                self._copied(*each) if result is None else result
                for result, each in zip(results, found)
            ]
        finally:
            self.context.library.free_outputs(self.context.address, self._outputs)

    def _copied(self, info: TensorInfo, start: int, shape: Shape) -> Array:
        result = np.empty(shape, info.dtype)
        if result.size:
            ctypes.memmove(_address(result), self._outputs[start], result.nbytes)
        return result


def _address(array: Array) -> int:
    """The first way is three times as fast, but refuses an array that is read-only or empty."""
    try:
        return _address_of(_first_byte(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return array.ctypes.data
