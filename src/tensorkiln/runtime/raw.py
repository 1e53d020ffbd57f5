"""Arrays over memory that a run owns."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from tensorkiln.dtypes import Array, DType


def array_at(address: int, dtype: DType, shape: Sequence[int]) -> Array:
    """Valid only while the call that it belongs to lasts."""
    if not (nbytes := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    memory = memoryview((ctypes.c_char * nbytes).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)
