"""Arrays of memory that compiled code works on."""

import ctypes
import math
import mmap
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO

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


def reserve(nbytes: int) -> Array:
    """Only the small pages that get written take memory. NumPy would ask for huge ones."""
    try:
        memory = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError) as error:
        raise InputError(NO_MEMORY) from error
    if sys.platform == "linux":
        with suppress(OSError):
            memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.uint8)


def aligned_copy(data: Array) -> Array:
    copy = allocate(data.nbytes)
    copy[:] = data
    return copy


def read_aligned(file: FileIO, size: int) -> Array:
    """One read gives 2 GB at most."""
    data, done = allocate(size), 0
    while done < size and (count := file.readinto(data[done:].data)):
        done += count
    return data


def array_at(address: int, dtype: DType, shape: Sequence[int]) -> Array:
    """Valid only while the call that it belongs to lasts."""
    if not (nbytes := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    memory = memoryview((ctypes.c_char * nbytes).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)
