"""The C interface of a model, through ctypes."""

import _ctypes
import ctypes
import tempfile
import time
import weakref
from collections.abc import Callable
from functools import partial

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import GpuError, RunError, StorageError, storage
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.raw import allocate, reserve
from tensorkiln.runtime.stopping import ShouldStop, Watch

STATUS_NO_MEMORY, STATUS_STOPPED, STATUS_BAD_GPU = 4, 6, 7


class _Config(ctypes.Structure):
    _fields_ = (
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_size_t),
        ("weights", ctypes.c_void_p),
        ("weight_bytes", ctypes.c_size_t),
        ("threads", ctypes.c_int),
        ("parallel_for", ctypes.c_void_p),
        ("user", ctypes.c_void_p),
        ("allocate", ctypes.c_void_p),
        ("deallocate", ctypes.c_void_p),
        ("pools", ctypes.c_void_p),
    )


class Library:
    """Loaded from a copy of its own: the system would answer a known path with the old code."""

    def __init__(self, bundle: Bundle) -> None:
        bundle.manifest.platform.require_host()
        name, code = bundle.manifest.name, bundle.library or _built_from_source(bundle)
        advice = (
            "Install any other library that this names, "
            "or set TMPDIR to a folder that has space and allows programs to run."
        )
        with (
            storage("load the model's library", advice),
            tempfile.NamedTemporaryFile(prefix=f"lib{name}-", suffix=".so") as file,
        ):
            file.write(code)
            file.flush()
            self.loaded = library = ctypes.CDLL(file.name)
        self.weights, self.manifest = bundle.weights, bundle.manifest

        def function(
            suffix: str, result: type | None, *parameters: type
        ) -> "ctypes._NamedFuncPointer":
            found = library[f"{name}_{suffix}"]
            found.restype, found.argtypes = result, parameters
            return found

        pointer, size, status = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        self.init = function("init", status, pointer, pointer)
        self.run = function("run", status, pointer, pointer, pointer)
        self.release = function("release", None, pointer)
        self.workspace_bytes = function("workspace_bytes", size, pointer, ctypes.c_int)
        self.context_bytes = function("context_bytes", size)
        self.output_shapes = function("output_shapes", status, pointer, pointer, pointer)
        self.free_outputs = function("free_outputs", None, pointer, pointer)
        self.reset = function("reset", None, pointer)
        self.prepare = function("prepare", status, pointer, pointer)
        if bundle.manifest.table:
            self.begin = function("begin", status, pointer, pointer, pointer)
            self.state = function("state", pointer, pointer)
            self.draw = function("draw", ctypes.c_int64, pointer)
            self.evaluate = function("evaluate", ctypes.c_int64, ctypes.c_int, pointer)
            self.launch = function("launch", status, pointer, ctypes.c_int, *[pointer] * 4)
        if bundle.manifest.platform.is_gpu:
            self.gpu = function("gpu", ctypes.c_int, pointer)
            self.gpu_seconds = function("gpu_seconds", ctypes.c_double, pointer)
        self.workers = allocate(self.context_bytes() - bundle.manifest.state_bytes)
        self.workers[:] = 0
        end_workers = None
        if bundle.manifest.interface > 1:
            self.share_workers = function("share_workers", None, pointer, pointer)
            self.stop_when = function("stop_when", None, pointer, pointer, pointer)
            self.seed = function("seed", None, pointer, ctypes.c_uint64)
            end_workers = function("end_workers", None, pointer)
            if bundle.manifest.table:
                self.first_draw = function("first_draw", ctypes.c_int64, pointer)
        _when_unused(self, self.workers, partial(_unload, library._handle, end_workers))


def _built_from_source(bundle: Bundle) -> bytes:
    """Firmware is built for this machine only when somebody runs it here."""
    from tensorkiln.toolchain.firmware import host_library

    return host_library(bundle.manifest.platform.target, bundle.manifest.name, bundle.files)


class Context:
    """What one call at a time needs: a C context with its workspace."""

    def __init__(self, library: Library, threads: int, seed: int | None = None) -> None:
        self.library, self.threads, self.watch = library, threads, Watch()
        memory = allocate(library.context_bytes())
        self.address: int = memory.ctypes.data
        self.state = memory[memory.size - library.manifest.state_bytes :]
        size, weights = library.workspace_bytes(None, threads), library.weights
        self._is_gpu = library.manifest.platform.is_gpu
        varies = size == ctypes.c_size_t(-1).value or self._is_gpu
        make = reserve if library.manifest.has_cache and not varies else allocate
        self.workspace = make(0 if varies else size)
        start = None if varies else self.workspace.ctypes.data
        config = _Config(start, self.workspace.size, weights.ctypes.data, weights.size, threads)
        if status := library.init(self.address, ctypes.byref(config)):
            self._check_gpu(status)
            raise StorageError(f"{self.error()}. Compile the model again.")
        _when_unused(self, memory, partial(_release, library))
        if library.manifest.interface > 1:
            library.share_workers(self.address, library.workers.ctypes.data)
        if seed is not None:
            library.seed(self.address, seed)

    def stop_when(self, should_stop: ShouldStop | None) -> None:
        """With `None`, a run never comes back to Python before its end, not even for a signal."""
        self.watch.should_stop = should_stop
        if self.library.manifest.interface > 1:
            self.library.stop_when(self.address, should_stop and self.watch.question, None)

    def clock(self) -> float:
        """Seconds from some start. On a GPU only the time of kernels counts."""
        return self.library.gpu_seconds(self.address) if self._is_gpu else time.perf_counter()

    def check(self, status: int) -> None:
        if status == STATUS_STOPPED:
            raise self.watch.reason()
        if status:
            self._check_gpu(status)
            raise RunError(self.error())

    def _check_gpu(self, status: int) -> None:
        if self._is_gpu and status in (STATUS_NO_MEMORY, STATUS_BAD_GPU):
            raise GpuError(f"{self.error()}.")

    def error(self) -> str:
        return (ctypes.c_char_p.from_address(self.address).value or b"").decode(errors="replace")


def _when_unused(owner: object, memory: Array, end: Callable[[int], None]) -> None:
    """Calls `end` with the memory's address once the owner is gone, and only then frees that.

    At exit a daemon thread may be in a call, so nothing is ended. Without a reference of its own,
    Python would still free the memory that the workers wait on.
    """

    def finish() -> None:
        end(memory.ctypes.data)
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(memory))

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
    weakref.finalize(owner, finish).atexit = False


def _release(library: Library, context: int) -> None:
    """Holding the library here keeps its code loaded for as long as any context lives."""
    library.release(context)


def _unload(handle: int, end_workers: Callable[[int], None] | None, workers: int) -> None:
    if end_workers:
        end_workers(workers)
    _ctypes.dlclose(handle)
