"""Tensors in a GPU's memory, as other libraries give and take them through DLPack."""

import ctypes
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorkiln.base import gpu
from tensorkiln.base.dtypes import Array, DType
from tensorkiln.errors import InputError, summary

CUDA = 2
_DEFAULT_STREAM, _NO_WAITING = 1, -1
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_UNSIGNED, _BFLOAT, _BOOL = 1, 4, 6
_VERSIONED_HEAD_BYTES = 32
_MOST_SPARES = 16


class _Described(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Exchange(ctypes.Structure):
    """DLPack's `DLPackExchangeAPI`, which a class of tensors may offer."""

    _fields_ = (
        ("major_version", ctypes.c_uint32),
        ("unused", ctypes.c_void_p * 5),
        (
            "current_stream",
            ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_void_p),
        ),
    )


def _works_on_default_stream(kind: type, device: int) -> bool:
    """Asking is several times as fast as letting PyTorch find that nothing has to wait."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return False
    exchange, stream = (
        _Exchange.from_address(_pointer_in(capsule, b"dlpack_exchange_api")),
        ctypes.c_void_p(),
    )
    is_known = exchange.major_version == 1 and not exchange.current_stream(
        CUDA, device, ctypes.byref(stream)
    )
    return is_known and not stream.value


def is_on_a_gpu(data: Any) -> bool:
    return hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] == CUDA


@dataclass(frozen=True)
class Borrowed:
    """Another library's tensor, which stays valid for as long as this lives."""

    address: int
    dtype_name: str
    shape: tuple[int, ...]
    owner: object

    @staticmethod
    def of(data: Any, role: str, device: int) -> "Borrowed":
        """Its library makes the default stream wait for the tensor, and ours waits for that."""
        if (own := data.__dlpack_device__()[1]) != device:
            raise InputError(
                f"{role} is on GPU {own}, and the model on GPU {device}. Move it there."
            )
        try:
            is_in_order = _works_on_default_stream(type(data), device)
            capsule = data.__dlpack__(stream=_NO_WAITING if is_in_order else _DEFAULT_STREAM)
            tensor = _Described.from_address(_pointer_in(capsule, b"dltensor"))
        except (ValueError, TypeError, RuntimeError, BufferError) as error:
            raise InputError(
                f"{role} cannot be shared through DLPack ({summary(error)})."
            ) from error
        shape = tuple(tensor.shape[: tensor.rank])
        if tensor.strides and not _is_dense(shape, tensor.strides[: tensor.rank]):
            raise InputError(f"{role} is not contiguous. Copy it first, as with .contiguous().")
        name = (
            "bool" if tensor.kind == _BOOL else f"{_KINDS.get(tensor.kind, 'other')}{tensor.bits}"
        )
        return Borrowed((tensor.data or 0) + tensor.offset, name, shape, capsule)


def on_the_host(data: Any) -> Array:
    """Without a copy. NumPy does not know bfloat16, so it is told of whole numbers."""
    if "bfloat16" not in str(getattr(data, "dtype", "")):
        return np.from_dlpack(data)
    capsule = data.__dlpack__(max_version=(1, 0))
    start = _pointer_in(capsule, b"dltensor_versioned") + _VERSIONED_HEAD_BYTES
    _Described.from_address(start).kind = _UNSIGNED
    bits: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    return np.asarray(np.from_dlpack(bits).view(import_module("ml_dtypes").bfloat16))


def _is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    steps = (
        size == 1 or strides[at] == math.prod(shape[at + 1 :]) for at, size in enumerate(shape)
    )
    return 0 in shape or all(steps)


class GpuMemory:
    """Allocating on a GPU is slow, so what outputs have given back is kept for the next ones."""

    def __init__(self, device: int) -> None:
        self.device, self._spares = device, list[tuple[int, int]]()
        weakref.finalize(self, _free, device, self._spares).atexit = False

    def _take(self, nbytes: int) -> int:
        """The last user of a spare may still be reading it, on a stream that we do not know."""
        with gpu.using(self.device):
            for at, (size, address) in enumerate(self._spares):
                if size == nbytes:
                    gpu.call("cuCtxSynchronize")
                    del self._spares[at]
                    return address
            if len(self._spares) > _MOST_SPARES:
                _free(self.device, self._spares)
            gpu.call(
                "cuMemAlloc_v2",
                ctypes.byref(new := ctypes.c_uint64()),
                ctypes.c_size_t(nbytes or 1),
            )
        return new.value

    def tensor(self, dtype: DType, shape: tuple[int, ...]) -> "GpuTensor":
        nbytes = math.prod(shape) * dtype.itemsize
        tensor = GpuTensor(self.device, address := self._take(nbytes), dtype, shape)
        weakref.finalize(tensor, self._spares.append, (nbytes, address)).atexit = False
        return tensor


def _free(device: int, spares: list[tuple[int, int]]) -> None:
    with gpu.using(device):
        while spares:
            gpu.call("cuMemFree_v2", ctypes.c_uint64(spares.pop()[1]))


class GpuTensor:
    """An output on the GPU. `torch.from_dlpack` and its like take it without a copy."""

    def __init__(self, device: int, address: int, dtype: DType, shape: tuple[int, ...]) -> None:
        self._device, self.address, self.dtype, self.shape = device, address, dtype, shape
        self.nbytes = math.prod(shape) * dtype.itemsize

    def fill(self, array: Array) -> None:
        """From a dense array of the same type and shape."""
        with gpu.using(self._device):
            gpu.call(
                "cuMemcpyHtoD_v2",
                ctypes.c_uint64(self.address),
                ctypes.c_void_p(array.ctypes.data),
                ctypes.c_size_t(self.nbytes),
            )

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: object = None,
        dl_device: object = None,
        copy: bool | None = None,
    ) -> object:
        """The tensor is complete, so no stream has to wait.

        NumPy makes the capsule, which keeps this alive, and we correct what it says.
        """
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this tensor can be shared only on its own GPU, without a copy")
        capsule = np.asarray(_Disguised(self)).__dlpack__()
        tensor = _Described.from_address(_pointer_in(capsule, b"dltensor"))
        tensor.device_type, tensor.device = self.__dlpack_device__()
        tensor.kind = _BFLOAT if self.dtype.name == "bfloat16" else tensor.kind
        return capsule

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """A copy on the host."""
        array = np.empty(self.shape, self.dtype)
        with gpu.using(self._device):
            gpu.call(
                "cuMemcpyDtoH_v2",
                ctypes.c_void_p(array.ctypes.data),
                ctypes.c_uint64(self.address),
                ctypes.c_size_t(self.nbytes),
            )
        return array

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on GPU {self._device}>"


class _Disguised:
    """Looks like an array on the host, which nothing may read."""

    def __init__(self, tensor: GpuTensor) -> None:
        self._tensor, dtype = tensor, tensor.dtype
        plain = dtype if dtype.isbuiltin == 1 else np.dtype(f"u{dtype.itemsize}")
        self.__array_interface__ = {
            "version": 3,
            "shape": tensor.shape,
            "typestr": plain.str,
            "data": (tensor.address, False),
        }
