"""The C interface of a model, through ctypes."""

import _ctypes
import ctypes
import tempfile
import weakref

import numpy as np

from tensorkiln.dtypes import Array
from tensorkiln.errors import NO_MEMORY, InputError, StorageError, storage
from tensorkiln.runtime.bundle import Bundle

_ALIGNMENT = 64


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
        if not bundle.library:
            raise StorageError("this model is only C source. Compile it with library='shared'.")
        name = bundle.manifest.name
        advice = (
            "Install any other library that this names, "
            "or set TMPDIR to a folder that has space and allows programs to run."
        )
        with (
            storage("load the model's library", advice),
            tempfile.NamedTemporaryFile(prefix=f"lib{name}-", suffix=".so") as file,
        ):
            file.write(bundle.library)
            file.flush()
            library = ctypes.CDLL(file.name)
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False
        self.weights = np.frombuffer(bundle.weights, np.uint8)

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


class Context:
    """What one call at a time needs: a C context with its workspace and threads."""

    def __init__(self, library: Library, threads: int) -> None:
        self.library, self.threads = library, threads
        self._state = allocate(library.context_bytes())
        self.address: int = self._state.ctypes.data
        size, weights = library.workspace_bytes(None, threads), library.weights
        varies = size == ctypes.c_size_t(-1).value
        self.workspace = allocate(0 if varies else size)
        start = None if varies else self.workspace.ctypes.data
        config = _Config(start, self.workspace.size, weights.ctypes.data, weights.size, threads)
        if library.init(self.address, ctypes.byref(config)):
            raise StorageError(f"{self.error()}. Compile the model again.")
        # At exit a daemon thread may be in a call, so the workers are not stopped. Python would
        # still free the state that they wait on.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._state))
        weakref.finalize(self, _release, library, self._state).atexit = False

    def check(self, status: int) -> None:
        if status:
            raise InputError(self.error())

    def error(self) -> str:
        return (ctypes.c_char_p.from_address(self.address).value or b"").decode(errors="replace")


def allocate(nbytes: int) -> Array:
    try:
        memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
    except (MemoryError, ValueError) as error:
        raise InputError(NO_MEMORY) from error
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + nbytes]


def _release(library: Library, state: Array) -> None:
    """Holding the library here keeps its code loaded until the threads have ended."""
    library.release(state.ctypes.data)
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(state))
