"""The least and the greatest that an integer tensor's elements can be, as far as is plain."""

import operator
from collections.abc import Callable

import numpy as np

from tensorkiln.base.dtypes import FLOAT32, INT16, INT32, DType, is_integer, limits
from tensorkiln.graph import Constant, Value
from tensorkiln.ops.movement import View
from tensorkiln.ops.pointwise import Cast, Map
from tensorkiln.ops.values import literal

_FARTHEST = 8
_COMBINE: dict[str, Callable[[float, float], float]] = {"add": operator.add, "max": max, "min": min}


def fits(value: Value, dtype: DType) -> bool:
    """Whether converting it changes no element."""
    if not (is_integer(value.dtype) and is_integer(dtype)):
        return False
    (low, high), (least, most) = _range(value, _FARTHEST), limits(dtype)
    return least <= low and high <= most


def _range(value: Value, reach: int) -> tuple[float, float]:
    least, most = low, high = limits(value.dtype)
    match value:
        case Value(Map("sub"), [x, y]) if reach:
            (a, b), (c, d) = _range(x, reach - 1), _range(y, reach - 1)
            low, high = a - d, b - c
        case Value(Constant()) if (number := literal(value)) is not None:
            low = high = number
        case Value(Cast() | View(), [x]) if reach and is_integer(x.dtype):
            low, high = _range(x, reach - 1)
        case Value(Map("to_bits"), [x]) if x.dtype == FLOAT32 and _bounds(x)[0] > 0:
            low, high = np.array(_bounds(x), FLOAT32).view(INT32).tolist()
        case Value(Map("upper_half")):
            low, high = limits(INT16)
        case Value(Map("add" | "max" | "min" as function), [x, y]) if reach:
            if (number := literal(y)) is not None:
                low, high = (_COMBINE[function](end, number) for end in _range(x, reach - 1))
    return (low, high) if least <= low and high <= most else (least, most)


def _bounds(x: Value) -> tuple[float, float]:
    """Of a float that was clamped, which leaves no NaN, and then shifted."""
    match x:
        case Value(Map("add"), [Value(Map("lesser_of"), [Value(Map("greater_of"), [_, a]), b]), c]):
            low, high, shift = map(literal, (a, b, c))
            if not (low is None or high is None or shift is None):
                return min(low, high) + shift, high + shift
    return limits(x.dtype)
