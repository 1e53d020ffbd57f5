"""Arrays of memory that compiled code works on."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from tensorkiln.base.dtypes import Array, DType
from tensorkiln.errors import NO_MEMORY, InputError

_ALIGNMENT = 64


def allocate(nbytes: int) -> Array:
    try:
        memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
    except (MemoryError, ValueError) as error:
        raise InputError(NO_MEMORY) from error
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + nbytes]


def aligned_copy(data: Array) -> Array:
    copy = allocate(data.nbytes)
    copy[:] = data
    return copy


def array_at(address: int, dtype: DType, shape: Sequence[int]) -> Array:
    """Valid only while the call that it belongs to lasts."""
    if not (nbytes := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    memory = memoryview((ctypes.c_char * nbytes).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)
