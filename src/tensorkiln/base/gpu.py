"""The little that Python asks of NVIDIA's driver itself. Models talk to it from their own C."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from tensorkiln.errors import GpuError

MULTIPROCESSORS, KILOHERTZ, MEMORY_KILOHERTZ, MEMORY_BUS_BITS = 16, 13, 36, 37
_MAJOR, _MINOR = 75, 76


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise GpuError(
            "NVIDIA's driver (libcuda.so.1) was not found. Install it, or name a card to compile "
            "for another machine, as in the target cuda-sm_90."
        ) from None


def has_driver() -> bool:
    """It does not start CUDA, after which a process could no longer fork."""
    try:
        return bool(_driver())
    except GpuError:
        return False


def call(function: str, *arguments: object) -> None:
    if result := getattr(_driver(), function)(*arguments):
        reason = ctypes.c_char_p()
        _driver().cuGetErrorString(result, ctypes.byref(reason))
        text = (reason.value or b"an unknown error").decode(errors="replace")
        raise GpuError(f"CUDA failed in {function}: {text}. Check the GPU with nvidia-smi.")


def current() -> int:
    """The GPU of this thread's CUDA context, or else the first."""
    device = ctypes.c_int()
    call("cuInit", 0)
    if _driver().cuCtxGetDevice(ctypes.byref(device)):
        call("cuDeviceGet", ctypes.byref(device), 0)
    return device.value


def attribute(number: int) -> int:
    value = ctypes.c_int()
    call("cuDeviceGetAttribute", ctypes.byref(value), number, current())
    return value.value


def capability() -> int:
    return 10 * attribute(_MAJOR) + attribute(_MINOR)


def name() -> str:
    call("cuDeviceGetName", text := ctypes.create_string_buffer(256), len(text), current())
    return text.value.decode(errors="replace")


@contextmanager
def using(device: int) -> Iterator[None]:
    call("cuCtxPushCurrent_v2", _primary_context(device))
    try:
        yield
    finally:
        call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


@cache
def _primary_context(device: int) -> ctypes.c_void_p:
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context := ctypes.c_void_p()), device)
    return context
