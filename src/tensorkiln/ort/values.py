"""`OrtValue`: a tensor on the host or on a GPU."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array, DType
from tensorkiln.errors import InputError
from tensorkiln.ort.failures import translated
from tensorkiln.runtime.dlpack import Borrowed, GpuMemory, GpuTensor, is_on_a_gpu
from tensorkiln.runtime.feeds import viewed
from tensorkiln.runtime.raw import array_at

_ELEMENTS = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object", "bool", "float16"),
    *("float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
)
"""In the order of ONNX's codes, from 1 on."""
_SPELLINGS = {"float32": "float", "float64": "double", "object": "string"}
_memory_of = cache(GpuMemory)


def dtype_for(element_type: Any) -> DType:
    """From NumPy's type or ONNX's code."""
    if isinstance(element_type, int):
        if element_type not in range(1, len(_ELEMENTS) + 1):
            raise translated(InputError(f"there is no element type {element_type} here."))
        element_type = _ELEMENTS[element_type - 1]
    if isinstance(element_type, str) and element_type not in np.sctypeDict:
        import_module("ml_dtypes")
    dtype: DType = np.dtype(element_type)
    return dtype


def spelt(dtype: DType) -> str:
    return _SPELLINGS.get(dtype.name, dtype.name.replace("_", ""))


def is_gpu(device_type: str) -> bool:
    if device_type.lower() not in ("cpu", "cuda", "gpu"):
        raise translated(InputError(f"there is no device {device_type!r}. Use cpu or cuda."))
    return device_type.lower() != "cpu"


def tensor_at(
    address: int, element_type: Any, shape: Sequence[int], device_type: str, device_id: int
) -> Array | GpuTensor:
    dtype, sizes = dtype_for(element_type), tuple(map(int, shape))
    if dtype.hasobject or min(sizes, default=0) < 0 or not (address or 0 in sizes):
        raise translated(InputError("a buffer needs an address, sizes and a type of numbers."))
    if is_gpu(device_type):
        return GpuTensor(device_id, address, dtype, sizes)
    return array_at(address, dtype, sizes)


class OrtValue:
    """On the host it shares its memory with the array that it was made from."""

    def __init__(self, data: Any, owner: object = None) -> None:
        self.data, self._owner = data, owner

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        array = np.asarray(numpy_obj, order="C")
        if not is_gpu(device_type):
            return OrtValue(array)
        value = OrtValue(_memory_of(device_id).tensor(array.dtype, array.shape))
        value.update_inplace(array)
        return value

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: Array, /, onnx_element_type: int) -> "OrtValue":
        return OrtValue(data.view(dtype_for(onnx_element_type)))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        dtype = dtype_for(element_type)
        if is_gpu(device_type):
            return OrtValue(_memory_of(device_id).tensor(dtype, tuple(shape)))
        return OrtValue(np.zeros(shape, dtype))

    @staticmethod
    def from_dlpack(data: Any, /) -> "OrtValue":
        if not is_on_a_gpu(data):
            return OrtValue(viewed(data, "the tensor"))
        held = Borrowed.of(data, "the tensor", device := data.__dlpack_device__()[1])
        return OrtValue(tensor_at(held.address, held.dtype_name, held.shape, "cuda", device), held)

    def update_inplace(self, data: Any) -> None:
        array, own = np.asarray(data, order="C"), self.data
        if (array.dtype, array.size) != (own.dtype, np.prod(own.shape)):
            raise translated(
                InputError(f"the data must be {own.dtype}{self.shape()}."), RuntimeError
            )
        if isinstance(own, GpuTensor):
            own.fill(array)
        else:
            own[...] = array.reshape(own.shape)

    def numpy(self) -> Array:
        return np.asarray(self.data)

    def shape(self) -> list[int]:
        return list(self.data.shape)

    def data_type(self) -> str:
        if self.is_tensor():
            return f"tensor({spelt(self.data.dtype)})"
        return f"seq({OrtValue(self.data[0]).data_type()})" if self.is_tensor_sequence() else ""

    def element_type(self) -> int:
        return _ELEMENTS.index(self.data.dtype.name) + 1

    def data_ptr(self) -> int:
        return int(self.data.address if is_on_a_gpu(self.data) else self.data.ctypes.data)

    def device_name(self) -> str:
        return "cuda" if is_on_a_gpu(self.data) else "cpu"

    def tensor_size_in_bytes(self) -> int:
        return int(self.data.nbytes)

    def has_value(self) -> bool:
        return self.data is not None

    def is_tensor(self) -> bool:
        return hasattr(self.data, "dtype")

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.data, list) and any(hasattr(x, "dtype") for x in self.data[:1])

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()


def unwrapped(data: Any) -> Any:
    return data.data if isinstance(data, OrtValue) else data


def on_the_host(data: Any) -> Any:
    return np.asarray(data) if isinstance(data := unwrapped(data), GpuTensor) else data
