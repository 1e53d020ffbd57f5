"""Element types that are only stored: the small floats, and integers of fewer than 8 bits.

In memory each is as `ml_dtypes` has it: one element in the low bits of one or two bytes.
"""

import ml_dtypes
import numpy as np

from tensorkiln.base.dtypes import FLOAT32, INT8, INT16, UINT8, Array, DType, limits

FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
HALVES = {"float16": FLOAT16, "bfloat16": BFLOAT16}
POWER_OF_TWO: DType = np.dtype(ml_dtypes.float8_e8m0fnu)
FLOAT8 = tuple(np.dtype(f"float8_{x}") for x in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"))

_SMALLEST = tuple(np.dtype(f"float{x}fn") for x in ("6_e2m3", "6_e3m2", "4_e2m1"))
_WIDE: dict[DType, DType] = {
    **dict.fromkeys((FLOAT16, BFLOAT16, POWER_OF_TWO, *FLOAT8, *_SMALLEST), FLOAT32),
    **{np.dtype(f"{wide.name[:-1]}{bits}"): wide for wide in (INT8, UINT8) for bits in (2, 4)},
}
NARROW = tuple(_WIDE)


def is_narrow(dtype: DType) -> bool:
    return dtype in _WIDE


def wide(dtype: DType) -> DType:
    """What is computed with in its place."""
    return _WIDE.get(dtype, dtype)


def storage(dtype: DType) -> DType:
    """The integer type as which a kernel loads and stores it."""
    return (INT16 if dtype.itemsize == 2 else UINT8) if is_narrow(dtype) else dtype


def bit_count(dtype: DType) -> int:
    if not is_narrow(dtype):
        return dtype.itemsize * 8
    return int((ml_dtypes.finfo if wide(dtype) == FLOAT32 else ml_dtypes.iinfo)(dtype).bits)


def finite_range(dtype: DType) -> tuple[float, float]:
    if wide(dtype).kind == "f":
        return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
    info = ml_dtypes.iinfo(dtype) if is_narrow(dtype) else None
    return (info.min, info.max) if info else limits(dtype)


def is_in_range(numbers: Array, dtype: DType) -> bool:
    low, high = finite_range(dtype)
    return bool(low <= numbers.min(initial=0) and numbers.max(initial=0) <= high)
