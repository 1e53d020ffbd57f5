"""The one table of scalar operations, with the NumPy meaning that generated code must match."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorkiln.base.dtypes import BOOL, INT64, UINT64, Array, DType, is_float, is_integer, limits
from tensorkiln.base.narrow import BFLOAT16, FLOAT16, is_narrow, wide
from tensorkiln.errors import UnsupportedError, require

ALMOST_HALF = 0.49999999999999994
"""Adding it and truncating rounds every float64 as C's `round` does."""

TRIGONOMETRIC = tuple(
    a + b + c for a in ("", "a") for b in ("sin", "cos", "tan") for c in ("", "h")
)
REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "greater_of": np.maximum,
}
FLOATS, NUMBERS, LOGIC, ANY = "f", "fiu", "b", "fiub"


@dataclass(frozen=True)
class Scalar:
    arity: int
    kinds: str
    """The `dtype.kind` letters that its operands may have."""
    evaluate: Callable[..., Array]
    compares: bool = False
    divides: bool = False
    """On integers, a second operand of zero is an error."""
    reads_as: str | None = None
    """The `dtype.kind` of its result, if that is the operand's bits as another type."""


def convert(x: Array, dtype: DType) -> Array:
    """Integers wrap. A float truncates, saturates at 64 bits and then wraps; NaN becomes 0."""
    if is_narrow(x.dtype):
        return convert(x.astype(wide(x.dtype)), dtype)
    if is_narrow(dtype):
        return convert(x, wide(dtype)).astype(dtype)
    if not (is_float(x.dtype) and is_integer(dtype)):
        return x.astype(dtype, copy=False)
    widest = UINT64 if dtype == UINT64 else INT64
    low, high = limits(widest)
    inside = np.where((x > float(low)) & (x < float(high)), x, 0).astype(widest)
    saturated = np.where(x >= float(high), widest.type(high), inside)
    return np.where(x <= float(low), widest.type(low), saturated).astype(dtype)


def identity_of(combine: str, dtype: DType) -> float:
    """Where a reduction by `combine` starts."""
    low, high = limits(dtype)
    return {"add": 0, "mul": 1, "max": low, "greater_of": low, "min": high}[combine]


def _checked(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def divide(a: Array, b: Array) -> Array:
        require(is_float(b.dtype) or b.all(), "an integer is divided by zero")
        return function(a, b)

    return divide


def _chosen_by(comparison: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda a, b: np.where(comparison(a, b), a, b)


def _divide(a: Array, b: Array) -> Array:
    quotient: Array = a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b
    return quotient


def _power(a: Array, b: Array) -> Array:
    if is_float(a.dtype):
        return np.asarray(np.power(a, b))
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.power(a, b & 1) * (np.abs(a) == 1))


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.asarray(np.frompyfunc(function, 1, 1)(x), x.dtype)


def _mul_high(a: Array, b: Array) -> Array:
    """a * b / 2^31, with ties going up."""
    return np.asarray((a.astype(INT64) * b + 2**30) >> 31).astype(a.dtype)


def _shift_rounding(a: Array, b: Array) -> Array:
    """a / 2^b for b from 0 to 31, with ties going away from zero."""
    mask = (np.int64(1) << b) - 1
    return np.asarray((a >> b) + ((a & mask) > (mask >> 1) + (a < 0))).astype(a.dtype)


def _half_bits(half: DType, a: Array) -> Array:
    return a.astype(half).view(np.uint16).astype(np.int32)


def _leading_zeros(a: Array) -> Array:
    return np.asarray(32 - np.frexp(a.astype(np.uint32))[1], a.dtype)


def _mul_double(a: Array, high: Array, low: Array) -> Array:
    """a times the float64 with these two halves, rounded with ties away from zero. It saturates."""
    factor = np.asarray(high.astype(INT64) << 32 | low.astype(np.uint32)).view(np.float64)
    product = np.clip(a * factor, -(2.0**30), 2.0**30)
    return np.asarray(product + np.copysign(ALMOST_HALF, product)).astype(a.dtype)


SCALARS: dict[str, Scalar] = {
    "add": Scalar(2, NUMBERS, np.add),
    "sub": Scalar(2, NUMBERS, np.subtract),
    "mul": Scalar(2, NUMBERS, np.multiply),
    "div": Scalar(2, NUMBERS, _checked(_divide), divides=True),  # integers round towards zero
    "rem": Scalar(2, NUMBERS, _checked(np.fmod), divides=True),  # has the dividend's sign
    "mod": Scalar(2, NUMBERS, _checked(np.mod), divides=True),  # has the divisor's sign
    "pow": Scalar(2, NUMBERS, _power),
    "max": Scalar(2, ANY, np.maximum),
    "min": Scalar(2, ANY, np.minimum),
    # These two give their second operand if either is NaN, which makes them one instruction.
    "greater_of": Scalar(2, FLOATS, _chosen_by(np.greater)),
    "lesser_of": Scalar(2, FLOATS, _chosen_by(np.less)),
    "neg": Scalar(1, NUMBERS, np.negative),
    "abs": Scalar(1, NUMBERS, np.abs),
    "sign": Scalar(1, NUMBERS, np.sign),
    "floor": Scalar(1, FLOATS, np.floor),
    "ceil": Scalar(1, FLOATS, np.ceil),
    "round": Scalar(1, FLOATS, np.rint),
    "sqrt": Scalar(1, FLOATS, np.sqrt),
    "exp": Scalar(1, FLOATS, np.exp),
    "log": Scalar(1, FLOATS, np.log),
    "log1p": Scalar(1, FLOATS, np.log1p),
    "expm1": Scalar(1, FLOATS, np.expm1),
    "erf": Scalar(1, FLOATS, lambda x: _each(math.erf, x)),
    "normal_cdf": Scalar(1, FLOATS, lambda x: _each(lambda a: math.erfc(-a / 2**0.5) / 2, x)),
    **{name: Scalar(1, FLOATS, getattr(np, name)) for name in TRIGONOMETRIC},
    "atan2": Scalar(2, FLOATS, np.arctan2),
    "equal": Scalar(2, ANY, np.equal, compares=True),
    "less": Scalar(2, NUMBERS, np.less, compares=True),
    "less_equal": Scalar(2, NUMBERS, np.less_equal, compares=True),
    "and": Scalar(2, LOGIC, np.logical_and),
    "or": Scalar(2, LOGIC, np.logical_or),
    "xor": Scalar(2, LOGIC, np.logical_xor),
    "not": Scalar(1, LOGIC, np.logical_not),
    "bit_xor": Scalar(2, "iu", np.bitwise_xor),
    "bit_and": Scalar(2, "iu", np.bitwise_and),
    "bit_or": Scalar(2, "iu", np.bitwise_or),
    "to_bits": Scalar(1, FLOATS, lambda a: a.view(f"i{a.itemsize}"), reads_as="i"),
    "from_bits": Scalar(1, "i", lambda a: a.view(f"f{a.itemsize}"), reads_as="f"),
    # Between float32 and the bits of a half float in an int32, for devices with such instructions.
    "to_float16": Scalar(1, FLOATS, partial(_half_bits, FLOAT16), reads_as="i"),
    "to_bfloat16": Scalar(1, FLOATS, partial(_half_bits, BFLOAT16), reads_as="i"),
    "from_float16": Scalar(
        1, "i", lambda a: a.astype("u2").view(FLOAT16).astype("f"), reads_as="f"
    ),
    # The bits of the nearest bfloat16, with their sign extended. A denormal may become zero.
    "upper_half": Scalar(
        1, FLOATS, lambda a: a.astype(BFLOAT16).view("i2").astype("i4"), reads_as="i"
    ),
    "shift_left": Scalar(2, "iu", np.left_shift),
    "shift_right": Scalar(2, "iu", np.right_shift),
    # Fixed-point arithmetic, for int32 only.
    "mul_high": Scalar(2, "i", _mul_high),
    "mul_upper": Scalar(2, "i", lambda a, b: np.asarray(a.astype(INT64) * b >> 32, a.dtype)),
    "shift_within": Scalar(2, "i", np.right_shift),  # by 0 to 31 places
    "shift_rounding": Scalar(2, "i", _shift_rounding),
    "leading_zeros": Scalar(1, "i", _leading_zeros),
    "mul_double": Scalar(3, "i", _mul_double),
    "select": Scalar(3, ANY, np.where),
}


def result_dtype(name: str, *operands: DType) -> DType:
    _require_known(name, SCALARS, "scalar operation")
    scalar = SCALARS[name]
    require(len(operands) == scalar.arity, f"{name} takes {scalar.arity} operands")
    if name == "select":
        require(operands[0] == BOOL, f"the condition is {operands[0]}, not bool")
        operands = operands[1:]
    dtype = operands[0]
    is_defined = dtype.kind in scalar.kinds and not is_narrow(dtype)
    if any(other != dtype for other in operands) or not is_defined:
        require(False, f"{name} is not defined on {' and '.join(map(str, operands))}")
    return given_by(name, dtype)


def check_reduction(combine: str, dtype: DType) -> None:
    _require_known(combine, REDUCTIONS, "reduction")
    result_dtype(combine, dtype, dtype)


def _require_known(name: str, known: Collection[str], kind: str) -> None:
    if name not in known:
        raise UnsupportedError(f"there is no {kind} {name!r}. Use one of: {', '.join(known)}.")


def given_by(name: str, operand: DType) -> DType:
    scalar = SCALARS[name]
    if scalar.reads_as:
        return np.dtype(f"{scalar.reads_as}{operand.itemsize}")
    return BOOL if scalar.compares else operand
