"""A compiled model, as Python programs use it."""

import mmap
import os
import threading
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tensorkiln import host
from tensorkiln.dtypes import Array
from tensorkiln.errors import InputError, OptionError, located, storage
from tensorkiln.runtime import containers, feeds
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.calling import Caller
from tensorkiln.runtime.library import Context, Library

_MOST_THREADS = 64


class _Instance:
    """A bundle in use, with the contexts that no call has at the moment."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.bundle, self.threads = bundle, threads
        self.idle: list[Caller] = []

    @cached_property
    def library(self) -> Library:
        """Not loaded until needed, so that a model for another machine can still be saved."""
        return Library(self.bundle)

    def take(self) -> Caller:
        try:
            return self.idle.pop()
        except IndexError:
            pass
        return Caller(self.bundle.manifest, Context(self.library, self.threads))


class Model:
    """Made by `tensorkiln.compile` and `tensorkiln.load`. Several threads may call it at once."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        manifest = bundle.manifest
        self.name, self.threads, self.executor = manifest.name, threads, manifest.executor
        self.inputs, self.outputs = map(containers.gathered, (manifest.inputs, manifest.outputs))
        self.report, self._tensors = manifest.report, manifest.inputs
        self._is_plain = (self.inputs, self.outputs) == (manifest.inputs, manifest.outputs)
        self.parameters = tuple(info for info, _ in manifest.parameters)
        self._instance, self._has_state = _Instance(bundle, threads), manifest.has_state
        self._output_names = [info.name for info in manifest.outputs]
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """New arrays by name, in the model's order. The inputs are not changed."""
        if self._is_plain and not self._has_state:
            return self._run(feeds.as_arrays(self._tensors, inputs))
        arrays = feeds.as_arrays(self._tensors, containers.packed(self.inputs, inputs))
        with self._lock if self._has_state else nullcontext():
            return containers.unpacked(self.outputs, self._run(arrays))

    def _run(self, arrays: list[Array]) -> dict[str, Array]:
        instance = self._instance
        caller = instance.take()
        try:
            return dict(zip(self._output_names, caller.run(arrays)))
        finally:
            instance.idle.append(caller)

    def __call__(self, /, *inputs: ArrayLike, **named: ArrayLike) -> dict[str, Array]:
        return self.run(feeds.by_name(self.inputs, inputs, named))

    def reset(self) -> None:
        """Clear the state: random operators start their sequences again."""
        with self._lock:
            for caller in list(self._instance.idle):
                caller.context.library.reset(caller.context.address)

    def set_params(self, parameters: Mapping[str, ArrayLike]) -> None:
        """Replace parameters of a model compiled with `freeze_params=False`, and clear its state.

        Calls that are under way finish with the old values. A failure changes nothing.
        """
        with self._lock:
            bundle = _with_parameters(self._instance.bundle, parameters)
            instance = _Instance(bundle, self.threads)
            context = (caller := instance.take()).context
            context.check(
                context.library.prepare(context.address, context.library.weights.ctypes.data)
            )
            instance.idle.append(caller)
            self._instance = instance

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder that `load` opens and C programs can use. A failure changes nothing."""
        self._instance.bundle.write(Path(path))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<tensorkiln.Model {self.name}({inputs}) -> {outputs}>"


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Open a saved model. It is native code: load only what you would also run as a program."""
    model = Model(Bundle.read(Path(path)), thread_count(threads))
    with located(str(path)):
        model._instance.idle.append(model._instance.take())
    return model


def thread_count(threads: int | None) -> int:
    if threads is None:
        return min(host.usable_cpus(), _MOST_THREADS)
    if isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1:
        raise OptionError(f"threads must be a whole number, 1 or more, not {threads!r}.")
    return min(int(threads), _MOST_THREADS)


def _with_parameters(bundle: Bundle, values: Mapping[str, ArrayLike]) -> Bundle:
    places = {info.name: (info, offset) for info, offset in bundle.manifest.parameters}
    if not isinstance(values, Mapping):
        raise InputError("pass a dict from parameter name to array.")
    if unknown := [name for name in values if name not in places]:
        raise InputError(
            f"{unknown[0]!r} is not in model.parameters. Those are the initializers of a model "
            "compiled with freeze_params=False, except the ones that decide a rank or an axis."
        )
    with storage("copy the weights", "Free some memory."):
        weights = mmap.mmap(-1, len(bundle.weights), access=mmap.ACCESS_COPY)
    weights.write(bundle.weights)
    for name, data in values.items():
        info, offset = places[name]
        array = feeds.as_array(info, data)
        feeds.check_shapes([info], [array.shape])
        np.frombuffer(weights, info.dtype, array.size, offset)[:] = array.reshape(-1)
    return replace(bundle, weights=weights)
