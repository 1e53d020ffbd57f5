"""A compiled model, as Python programs use it."""

import ctypes
import os
import struct
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tensorkiln import host
from tensorkiln.dtypes import Array
from tensorkiln.errors import InputError, OptionError, located
from tensorkiln.runtime import feeds
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.library import Context, Library
from tensorkiln.runtime.manifest import TensorInfo

_MOST_THREADS = 64


class Model:
    """Made by `tensorkiln.compile` and `tensorkiln.load`. Several threads may call it at once."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._bundle, self.threads = bundle, threads
        self.name, self.report = bundle.manifest.name, bundle.manifest.report
        self.inputs, self.outputs = bundle.manifest.inputs, bundle.manifest.outputs
        self._idle: list[Context] = []

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """New arrays by name, in the model's order. The inputs are not changed."""
        arrays = feeds.as_arrays(self.inputs, inputs)
        results = {info.name: _empty(info) for info in self.outputs}
        context = self._take_context()
        try:
            context.run(
                _tensors(arrays), ctypes.create_string_buffer(_tensors([*results.values()]))
            )
        finally:
            self._idle.append(context)
        return results

    def __call__(self, /, *inputs: ArrayLike, **named: ArrayLike) -> dict[str, Array]:
        return self.run(feeds.by_name(self.inputs, inputs, named))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder that `load` opens and C programs can use. A failure changes nothing."""
        self._bundle.write(Path(path))

    @cached_property
    def _library(self) -> Library:
        """Not loaded until needed, so that a model for another machine can still be saved."""
        return Library(self._bundle)

    def _take_context(self) -> Context:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        return Context(self._library, self.threads)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<tensorkiln.Model {self.name}({inputs}) -> {outputs}>"


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Open a saved model. It is native code: load only what you would also run as a program."""
    model = Model(Bundle.read(Path(path)), thread_count(threads))
    with located(str(path)):
        model._idle.append(model._take_context())
    return model


def thread_count(threads: int | None) -> int:
    if threads is None:
        return min(host.usable_cpus(), _MOST_THREADS)
    if isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1:
        raise OptionError(f"threads must be a whole number, 1 or more, not {threads!r}.")
    return min(int(threads), _MOST_THREADS)


def _empty(info: TensorInfo) -> Array:
    try:
        return np.empty(info.shape, info.dtype)
    except (MemoryError, ValueError) as error:
        raise InputError(f"there is no room for output {info}. Use smaller sizes.") from error


def _tensors(arrays: Sequence[Array]) -> bytes:
    """The C struct of inputs or outputs: for each, a pointer and then its sizes."""
    words = [word for array in arrays for word in (array.ctypes.data, *array.shape)]
    return struct.pack(f"{len(words)}Q", *words)
