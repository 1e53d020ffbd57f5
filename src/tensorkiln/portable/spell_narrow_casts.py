"""Casts from and to the narrow types, as arithmetic on their bits that any target can vectorise."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, INT32, DType
from tensorkiln.graph import GraphPass, Pass, Rule, Value, apply, rewrite, rule
from tensorkiln.ops import compute

_FRACTION, _BIAS, _INFINITY, _NAN = 23, 127, 0x7F800000, 0x7FC00000


def spell_narrow_casts(halves: Collection[DType]) -> GraphPass:
    """The device has instructions for casts of the `halves`."""
    by_instruction = partial(_by_instruction, halves)
    rules = [Rule("convert_half_floats", (ops.Cast,), by_instruction), spell_narrow_cast]
    summary = "write casts of narrow types as arithmetic on bits"
    return Pass("spell_narrow_casts", lambda graph, _: rewrite(graph, rules), summary, False)


def _by_instruction(halves: Collection[DType], value: Value) -> Value | None:
    (x,), to = value.operands, value.dtype
    if x.dtype == narrow.FLOAT16 and x.dtype in halves:
        return ops.cast(compute("from_float16", _as_code(x)), to)
    if to in halves and not narrow.is_narrow(x.dtype):
        is_checked = isinstance(value.op, ops.Lower) and to == narrow.FLOAT16
        code = apply(ops.CheckedHalf() if is_checked else ops.Map(f"to_{to}"), ops.cast(x, FLOAT32))
        return ops.bitcast(ops.cast(code, narrow.storage(to)), to)
    return None


@rule(ops.Cast)
def spell_narrow_cast(value: Value) -> Value | None:
    (x,), to = value.operands, value.dtype
    if narrow.is_narrow(x.dtype):
        code = compute("bit_and", _as_code(x), 2 ** narrow.bit_count(x.dtype) - 1)
        return ops.cast(_decoded(code, x.dtype), to)
    if isinstance(value.op, ops.Lower) and to == narrow.BFLOAT16:
        return ops.bitcast(ops.cast(compute("upper_half", x), narrow.storage(to)), to)
    if narrow.is_narrow(to):
        code = _encoded(ops.cast(x, narrow.wide(to)), to)
        return ops.bitcast(ops.cast(code, narrow.storage(to)), to)
    return None


def _as_code(x: Value) -> Value:
    return ops.cast(ops.bitcast(x, narrow.storage(x.dtype)), INT32)


@dataclass(frozen=True)
class _Format:
    dtype: DType

    def code(self, number: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.float32(number).astype(self.dtype).view(f"u{self.dtype.itemsize}"))

    @property
    def info(self) -> "np.finfo[np.float32]":
        info: np.finfo[np.float32] = ml_dtypes.finfo(self.dtype)
        return info

    @property
    def sign(self) -> int:
        return 1 << self.info.bits - 1

    @property
    def dropped(self) -> int:
        """How many bits of a float32's fraction it lacks."""
        return _FRACTION - self.info.nmant

    @property
    def offset(self) -> int:
        """The difference between the exponents' biases, in a float32's bits."""
        return _BIAS - (1 - self.info.minexp) << _FRACTION

    @property
    def has_one_zero(self) -> bool:
        """If so, the code of minus zero is NaN."""
        return self.code(-0.0) == 0


def _decoded(code: Value, dtype: DType) -> Value:
    if narrow.wide(dtype) != FLOAT32:
        low = -int(narrow.finite_range(dtype)[0])
        return compute("sub", compute("bit_xor", code, low), low)
    if dtype == narrow.BFLOAT16:
        return compute("from_bits", compute("shift_left", code, 16))
    if dtype == narrow.POWER_OF_TWO:
        bits = compute("max", compute("shift_left", code, _FRACTION), 1 << _FRACTION - 1)
        return compute("from_bits", _where_equal(code, 0xFF, _NAN, bits))
    return compute("from_bits", _float_bits(code, _Format(dtype)))


def _float_bits(code: Value, kind: _Format) -> Value:
    size = compute("bit_and", code, kind.sign - 1)
    normal = compute("add", compute("shift_left", size, kind.dropped), kind.offset)
    tiny = compute("mul", ops.cast(size, FLOAT32), float(kind.info.smallest_subnormal))
    is_tiny = compute("less", size, 1 << kind.info.nmant)
    bits = compute("select", is_tiny, compute("to_bits", tiny), normal)
    largest = kind.code(float(kind.info.max))
    bits = compute("select", compute("less", largest, size), _NAN, bits)
    if np.isinf(np.float32(np.inf).astype(kind.dtype)):
        bits = _where_equal(size, largest + 1, _INFINITY, bits)
    if kind.has_one_zero:
        bits = _where_equal(code, kind.sign, _NAN, bits)
    sign = compute("shift_left", compute("bit_and", code, kind.sign), 32 - kind.info.bits)
    return compute("bit_or", bits, sign)


def _encoded(x: Value, dtype: DType) -> Value:
    if x.dtype != FLOAT32:
        return compute("bit_and", ops.cast(x, INT32), 2 ** narrow.bit_count(dtype) - 1)
    bits = compute("to_bits", x)
    if dtype == narrow.POWER_OF_TWO:
        rounded = compute("add", compute("min", bits, _INFINITY), 1 << _FRACTION - 1)
        code = compute("select", compute("less_equal", bits, 1 << _FRACTION - 1), 0, rounded)
        return compute(
            "select", compute("less", 0, x), compute("shift_right", code, _FRACTION), 0xFF
        )
    kind, size = _Format(dtype), compute("bit_and", bits, 0x7FFFFFFF)
    code = compute("min", _rounded_size(size, kind), kind.code(np.inf))
    sign = compute("bit_and", compute("shift_right", bits, 31), kind.sign)
    is_nan = compute("less", _INFINITY, size)
    if kind.code(np.nan) == kind.sign and not kind.has_one_zero:
        return compute(
            "select", is_nan, compute("bit_xor", sign, kind.sign), compute("bit_or", code, sign)
        )
    code = compute("select", is_nan, kind.code(np.nan), code)
    return compute("bit_or", code, _where_equal(code, 0, 0, sign) if kind.has_one_zero else sign)


def _rounded_size(size: Value, kind: _Format) -> Value:
    """To the nearest, with ties to even. Below the normal numbers, a float addition does that."""
    odd = compute("bit_and", compute("shift_right", size, kind.dropped), 1)
    nudged = compute("add", compute("add", size, odd), (1 << kind.dropped - 1) - 1 - kind.offset)
    normal = compute("shift_right", nudged, kind.dropped)
    if not kind.offset:
        return normal
    rounder = np.float32(float(kind.info.smallest_subnormal) * 2**_FRACTION)
    real = compute("from_bits", size)
    tiny = compute("to_bits", compute("add", real, float(rounder)))
    is_tiny = compute("less", real, float(kind.info.smallest_normal))
    return compute("select", is_tiny, compute("sub", tiny, int(rounder.view(INT32))), normal)


def _where_equal(x: Value, number: int, then: int, otherwise: Value) -> Value:
    return compute("select", compute("equal", x, number), then, otherwise)
