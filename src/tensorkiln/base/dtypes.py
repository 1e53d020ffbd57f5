"""Element types. They are NumPy's. `narrow` has those that kernels only store."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT64: DType = np.dtype(np.uint64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

INTEGERS = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
SUPPORTED: tuple[DType, ...] = (BOOL, *INTEGERS, FLOAT32, FLOAT64)
LANE_BYTES: dict[DType, int] = {
    **dict.fromkeys((FLOAT32, INT32, INT16, INT8, UINT8, BOOL), 4),
    FLOAT64: 8,
}
"""The types that vectors hold, with the room that an element takes there."""


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def short_name(dtype: DType) -> str:
    is_plain = dtype in SUPPORTED and dtype != BOOL
    return f"{dtype.kind}{dtype.itemsize * 8}" if is_plain else dtype.name


def limits(dtype: DType) -> tuple[float, float]:
    """The values that nothing is less and greater than."""
    if is_integer(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if is_float(dtype) else (False, True)
