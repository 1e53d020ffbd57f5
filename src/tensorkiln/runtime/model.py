"""A compiled model, as Python programs use it."""

import ctypes
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from tensorkiln.base import host
from tensorkiln.base.dtypes import Array
from tensorkiln.errors import InputError, OptionError, located
from tensorkiln.runtime import containers, feeds, saving, stopping
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.calling import Caller
from tensorkiln.runtime.destinations import Destinations
from tensorkiln.runtime.gpu_calling import GpuCaller, has_gpu_tensors
from tensorkiln.runtime.library import Context, Library
from tensorkiln.runtime.loading import read_bundle
from tensorkiln.runtime.manifest import TensorInfo
from tensorkiln.runtime.raw import aligned_copy
from tensorkiln.runtime.stepper import Observer
from tensorkiln.runtime.stopping import ShouldStop

_MOST_THREADS = 64


class _Instance:
    """A bundle in use, with the contexts that no call has at the moment."""

    def __init__(self, bundle: Bundle, threads: int, seed: int | None) -> None:
        self.bundle, self.chosen = bundle, bundle.best_here()
        self._threads, self._seed = threads, seed
        self._libraries: list[Library] = []
        self.idle: list[Caller] = []

    @property
    def library(self) -> Library:
        """Not loaded until needed, so that a model for another machine can still be saved.

        Of callers that load it at once, all go on with the first one's, and share its workers.
        """
        if not self._libraries:
            self._libraries.append(Library(self.chosen))
            del self._libraries[1:]
        return self._libraries[0]

    def take(self) -> Caller:
        try:
            return self.idle.pop()
        except IndexError:
            pass
        kind = GpuCaller if self.chosen.manifest.platform.is_gpu else Caller
        return kind(self.chosen, Context(self.library, self._threads, self._seed))


class Model:
    """Made by `tensorkiln.compile` and `tensorkiln.load`. Several threads may call it at once."""

    def __init__(self, bundle: Bundle, threads: int | None, seed: int | None = None) -> None:
        manifest = bundle.best_here().manifest
        if seed is not None and manifest.interface == 1:
            raise OptionError("this model was compiled before there were seeds. Compile it again.")
        self._given = threads, seed = threads, checked_seed(seed)
        self.target, self.metadata = manifest.platform.target, manifest.metadata
        self.name, self.executor = manifest.name, manifest.executor
        self.flushes_denormals = manifest.flushes_denormals
        self.threads = thread_count(bundle.manifest.threads if threads is None else threads)
        ports, sides = manifest.metadata.ports, (manifest.inputs, manifest.outputs)
        self.inputs, self.outputs = (containers.gathered(side, ports) for side in sides)
        self._words = containers.Words(ports.vocabulary)
        self.report, self._tensors = manifest.report, manifest.inputs
        self._takes_plain, self._is_plain = (
            self.inputs == sides[0],
            (self.inputs, self.outputs) == sides,
        )
        self.parameters = tuple(info for info, _ in manifest.parameters)
        self._instance, self._is_gpu = (
            _Instance(bundle, self.threads, seed),
            manifest.platform.is_gpu,
        )
        self._takes_turns = manifest.has_state or self._is_gpu
        """A second context would have its own state, and on a GPU its own copy of the weights."""
        self._output_names = [info.name for info in manifest.outputs]
        self._lock = threading.Lock()
        _MODELS.add(self)

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        out: Mapping[str, Any] | None = None,
        *,
        should_stop: ShouldStop | None = None,
    ) -> dict[str, Array]:
        """Arrays by name, in the model's order. They are new, except those that `out` provides.

        If a model for a GPU is given any tensor that is on the GPU, the outputs stay there too.
        `should_stop` is asked at the start and then now and then. A true answer raises an error.
        """
        if self._takes_plain and not self._takes_turns and out is None and should_stop is None:
            results = self._run(feeds.as_arrays(self._tensors, inputs))
            return (
                results
                if self._is_plain
                else containers.unpacked(self.outputs, results, self._words)
            )
        if self._is_gpu and has_gpu_tensors(inputs, out):
            return self._run_on_gpu(inputs, out or {}, should_stop)
        words = self._words.afresh()
        arrays = feeds.as_arrays(self._tensors, containers.packed(self.inputs, inputs, words))
        destinations = None if out is None else Destinations(self.outputs, self._output_names, out)
        with self._lock if self._takes_turns else nullcontext():
            stopping.check(should_stop)
            results = self._run(arrays, destinations, should_stop=should_stop)
        return containers.unpacked(self.outputs, results, words)

    def _run(
        self,
        arrays: list[Array],
        out: Destinations | None = None,
        observer: Observer | None = None,
        should_stop: ShouldStop | None = None,
    ) -> dict[str, Array]:
        instance = self._instance
        caller = instance.take()
        try:
            _watch(caller.context, should_stop)
            return dict(zip(self._output_names, caller.run(arrays, out, observer)))
        finally:
            instance.idle.append(caller)

    def _run_on_gpu(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any], should_stop: ShouldStop | None
    ) -> dict[str, Any]:
        if not self._is_plain:
            raise InputError("a model with sequences, optionals or strings takes host arrays only.")
        with self._lock:
            stopping.check(should_stop)
            caller = self._instance.take()
            assert isinstance(caller, GpuCaller)
            try:
                _watch(caller.context, should_stop)
                return caller.run_on_gpu(inputs, out)
            finally:
                self._instance.idle.append(caller)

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
            instance = _Instance(bundle, self.threads, self._given[1])
            context = (caller := instance.take()).context
            context.check(
                context.library.prepare(context.address, context.library.weights.ctypes.data)
            )
            instance.idle.append(caller)
            self._instance = instance

    def save(self, path: str | os.PathLike[str], *, threads: int | None = None) -> None:
        """Write a folder that `load` opens and C programs can use. A failure changes nothing.

        `threads` becomes the default for `load`.
        """
        bundle = self._instance.bundle
        if threads is not None:
            manifest = replace(bundle.manifest, threads=thread_count(threads))
            bundle = replace(bundle, manifest=manifest)
        saving.save(bundle, Path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy starts with a fresh state, and by default with its own machine's threads."""
        return Model, (self._instance.bundle, *self._given)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<tensorkiln.Model {self.name}({inputs}) -> {outputs}>"


def _watch(context: Context, should_stop: ShouldStop | None) -> None:
    """On the main thread, a signal can stop any run."""
    if should_stop is None and threading.get_ident() == threading.main_thread().ident:
        should_stop = stopping.never
    if context.watch.should_stop is not should_stop:
        context.stop_when(should_stop)


def _renew_locks() -> None:
    """A thread that held one at a fork does not exist in the child."""
    for model in _MODELS:
        model._lock = threading.Lock()


_MODELS: WeakSet[Model] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


def run_flat(
    model: Model, tensors: Mapping[str, ArrayLike], observer: Observer | None = None
) -> dict[str, Array]:
    """On the library's own tensors. A model that is stepped shows each call to the observer."""
    return model._run(feeds.as_arrays(model._tensors, tensors), None, observer)


def flattened(
    model: Model, values: Mapping[str, Any], infos: Sequence[TensorInfo]
) -> Mapping[str, Any]:
    """Some inputs or outputs as the library has them. The model keeps any new string's number."""
    return containers.packed(infos, values, model._words)


def unflattened(
    model: Model, tensors: Mapping[str, Array], infos: Sequence[TensorInfo]
) -> dict[str, Any]:
    return containers.unpacked(infos, tensors, model._words)


def made_ready(model: Model) -> Model:
    """Loads its library, and makes its first context."""
    model._instance.idle.append(model._instance.take())
    return model


def run_into(model: Model, arrays: list[Array], out: Destinations) -> dict[str, Array]:
    """For a caller that vouches for the arrays' types, and that they are dense."""
    with model._lock if model._takes_turns else nullcontext():
        return model._run(arrays, out)


def reseed(model: Model, seed: int) -> None:
    """A model with random operators has one context."""
    with model._lock:
        model._instance.idle.append(caller := model._instance.take())
        caller.context.library.seed(caller.context.address, seed)


def clock_of(model: Model) -> Callable[[], float]:
    """For timing the calls of a model that one thread uses."""
    model._instance.idle.append(caller := model._instance.take())
    return caller.context.clock


def files_of(model: Model) -> Mapping[str, bytes]:
    return model._instance.bundle.files


def with_files(model: Model, files: Mapping[str, bytes]) -> Model:
    """They are saved and loaded with it."""
    bundle = model._instance.bundle
    return Model(replace(bundle, files={**bundle.files, **files}), *model._given)


def flat_inputs(model: Model) -> tuple[TensorInfo, ...]:
    return model._tensors


def flat_outputs(model: Model) -> list[str]:
    return model._output_names


def bundle_in(model: Model) -> Bundle:
    """That of the level which runs here."""
    return model._instance.chosen


def watcher_of(model: Model) -> ctypes.c_void_p:
    """The function that a library built with `TK_WATCHED` tells of each call."""
    return ctypes.c_void_p.in_dll(model._instance.library.loaded, "tk_watch")


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    seed: int | None = None,
    map_weights: bool = False,
) -> Model:
    """Open a saved model. It is native code: load only what you would also run as a program.

    Args:
        threads: how many work on a run. By default what `save` was given, or else the CPUs that
            this process may use.
        seed: for the random operators that have none, in place of that given to `compile`.
        map_weights: whether to map the weights file, so that processes share one copy. The file
            must then not be written over while the model lives; a `save` does not do that.
    """
    model = Model(read_bundle(Path(path), map_weights), threads, seed)
    with located(str(path)):
        return made_ready(model)


def thread_count(threads: int | None) -> int:
    if threads is None:
        return min(host.usable_cpus(), _MOST_THREADS)
    if isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1:
        raise OptionError(f"threads must be a whole number, 1 or more, not {threads!r}.")
    return min(int(threads), _MOST_THREADS)


def checked_seed(seed: int | None) -> int | None:
    is_whole = isinstance(seed, int | np.integer) and not isinstance(seed, bool)
    if seed is not None and not (is_whole and 0 <= int(seed) < 2**64):
        raise OptionError(f"seed must be a whole number from 0 to 2**64 - 1, not {seed!r}.")
    return None if seed is None else int(seed)


def _with_parameters(bundle: Bundle, values: Mapping[str, ArrayLike]) -> Bundle:
    places = {info.name: (info, offset) for info, offset in bundle.manifest.parameters}
    if not isinstance(values, Mapping):
        raise InputError("pass a dict from parameter name to array.")
    if unknown := [name for name in values if name not in places]:
        raise InputError(
            f"{unknown[0]!r} is not in model.parameters. Those are the initializers of a model "
            "compiled with freeze_params=False, except the ones that decide a rank or an axis."
        )
    if bundle.manifest.has_built_in_weights or bundle.levels:
        raise InputError(
            "parameters cannot be replaced where the weights are built in, or are there for "
            "several targets. Compile the model again with the new values."
        )
    weights = aligned_copy(bundle.weights)
    for name, data in values.items():
        info, offset = places[name]
        array = feeds.as_array(info, data)
        feeds.check_shapes([info], [array.shape])
        np.frombuffer(weights, info.dtype, array.size, offset)[:] = array.reshape(-1)
    return replace(bundle, weights=weights)
