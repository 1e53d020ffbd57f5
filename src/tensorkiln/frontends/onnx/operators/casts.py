"""From one element type to another."""

from onnx import TensorProto

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import BOOL, FLOAT32, UINT8, DType
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.formula import Term, call, where
from tensorkiln.frontends.onnx.containers import Item, tensor
from tensorkiln.frontends.onnx.reader import dtype_of
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.onnx.strings import is_text
from tensorkiln.frontends.shared.precision import converted, widened
from tensorkiln.graph import Value

_ROUNDINGS = {"up": 2**23 - 1, "nearest": 2**22, "down": 0}


@converts("Identity", sees="anything")
def identity(x: Item) -> Item:
    return x


@converts("Cast", sees="strings")
def cast(x: Item, *, to: int, saturate: int = 1, round_mode: str = "up") -> Item:
    if is_text(x) != (to == TensorProto.STRING):
        raise UnsupportedError("numbers cannot be read from strings, or written as strings.")
    return x if is_text(x) else cast_to(tensor(x), dtype_of(to), saturate, round_mode)


@converts("CastLike", sees="narrow")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast_to(x, like.dtype, saturate, round_mode)


def cast_to(x: Value, to: DType, saturate: int = 1, round_mode: str = "up") -> Value:
    if x.dtype != to and to == narrow.POWER_OF_TWO:
        return _exponent(ops.cast(widened(x), FLOAT32), saturate, round_mode)
    if x.dtype != to and to in narrow.FLOAT8 and saturate:
        real = Term(widened(x))
        real = real if real.value.dtype.kind == "f" else real.to(FLOAT32)
        x = real.clamp(*narrow.finite_range(to)).value
    if narrow.is_narrow(to) and narrow.wide(to).kind in "iu" and widened(x).dtype.kind == "f":
        real, (low, high) = Term(widened(x)), narrow.finite_range(to)
        x = where((real > low - 1) & (real < high + 1), real, 0).value
    return converted(x, to)


def _exponent(x: Value, saturate: int, round_mode: str) -> Value:
    """The least power is a subnormal float32, so small numbers are scaled up first."""
    require(round_mode in _ROUNDINGS, f"there is no round_mode {round_mode!r}")
    size, (least, most) = call("abs", x), narrow.finite_range(narrow.POWER_OF_TWO)
    is_small = size < 1
    bits = call("to_bits", where(is_small, size * 2.0**32, size).clamp(0, 1.5 * most))
    code = call("shift_right", bits + _ROUNDINGS[round_mode], 23)
    code = where(is_small, code - 32, code).clamp(0, 254)
    is_number = size.equals(size) if saturate else (size >= least) & (size <= most)
    return ops.bitcast(where(is_number, code, 255).to(UINT8).value, narrow.POWER_OF_TWO)


@converts("BitCast", sees="narrow")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = dtype_of(to)
    fits = narrow.bit_count(x.dtype) == narrow.bit_count(dtype)
    require(fits, f"{x.dtype} and {dtype} do not have the same number of bits")
    return ops.bitcast(x, dtype) if dtype != BOOL else ops.cast(ops.bitcast(x, UINT8), BOOL)
