"""How vector operations are spelt in the GNU vector extensions, which GCC and Clang share.

Operands are `a`, `b` and `c`. A truth value is a lane of all ones or all zeros, and integers
of up to 32 bits are held as int32. A vector of float64, of its bits or of truth values about it
has half as many lanes. `load_first` has the parameters `from` and `count`, and `store_first`
has `to`, `a` and `count`. What is not listed here is done lane by lane.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from tensorkiln.base.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    is_float,
    is_integer,
    limits,
)
from tensorkiln.base.scalars import ALMOST_HALF
from tensorkiln.emit.text import scalar_type, template
from tensorkiln.targets import Target

_CONTRACTED = "\n#ifdef __clang__\n#pragma STDC FP_CONTRACT ON\n#endif\n    return a * b + c;"

_COMPARISONS = {"less": "a < b", "less_equal": "a <= b", "equal": "a == b"}

_ON_FLOATS = {
    **_COMPARISONS,
    "add": "a + b",
    "mul": "a * b",
    "neg": "-a",
    "abs": "({F})(({M})a & {MOST})",
    "greater_of": "TK_BLEND({F}, a > b, a, b)",
    "lesser_of": "TK_BLEND({F}, a < b, a, b)",
    "max": "({F})(({M})TK_BLEND({F}, a > b, a, b) | ({M})(a != a))",
    "min": "({F})(({M})TK_BLEND({F}, a < b, a, b) | ({M})(a != a))",
    "sign": "TK_BLEND({F}, (a > 0) | (a < 0), (({M})a & ~{MOST}) | ({M})(({F}){{0}} + 1), a)",
    "select": "TK_BLEND({F}, a, b, c)",
    "fma": _CONTRACTED,
    "add_product": _CONTRACTED,
    "to_bits": "({I})a",
    "load_first": "{F} a = {{0}}; for (int i = 0; i < count; i++) a[i] = from[i]; return a;",
    "store_first": "for (int i = 0; i < count; i++) to[i] = a[i];",
}

_ON_FLOAT32 = {
    "round": "const {F} size = ({F})(({M})a & 0x7fffffff), whole = size + 0x1p23f - 0x1p23f; "
    "return ({F})(({M})TK_BLEND({F}, size < 0x1p23f, whole, size) | (({M})a & INT32_MIN));",
    "power_of_two": "({F})((tk_bits)a << 23)",
    "upper_half": "const tk_bits n = (tk_bits)a; "
    "return TK_BLEND({I}, a == a, n + 0x7fff + (n >> 16 & 1), n | 0x400000) >> 16;",
    "dot_bfloat16": "c + ({F})(a & ~0xffff) * ({F})(b & ~0xffff) + "
    "({F})((tk_bits)a << 16) * ({F})((tk_bits)b << 16)",
    "load_bfloat16": "TK_LANES_OF(uint16_t) n; memcpy(&n, from, sizeof n); "
    "return ({F})(TK_CONVERT(n, uint32_t) << 16);",
    "load_float16": "TK_LANES_OF(int16_t) h; memcpy(&h, from, sizeof h); "
    "const tk_bits n = (tk_bits)TK_CONVERT(h, int32_t) << 13 & 0x8fffe000; "
    "const {I} is_finite = (n & 0x0f800000) != 0x0f800000; "
    "return ({F})(({I})(({F})n * 0x1p112f) | (~is_finite & 0x7f800000));",
}

_ON_TRUTH_VALUES = {
    "and": "a & b",
    "or": "a | b",
    "max": "a | b",
    "min": "a & b",
    "xor": "a ^ b",
    "not": "~a",
    "equal": "a == b",
    "select": "TK_BLEND({M}, a, b, c)",
}

_ON_ANY_INTEGERS = {
    **_COMPARISONS,
    "max": "TK_BLEND({I}, a > b, a, b)",
    "min": "TK_BLEND({I}, a < b, a, b)",
    "select": "TK_BLEND({I}, a, b, c)",
    "bit_and": "a & b",
    "bit_or": "a | b",
    "bit_xor": "a ^ b",
    "from_bits": "({F})a",
    "shift_within": "a >> b",
}

_ON_INT64 = {
    "add": "({I})((tk_wide)a + (tk_wide)b)",
    "shift_left": "({I})((tk_wide)a << (tk_wide)(b & 63)) & ({I})((tk_wide)b < 64)",
}

_WIDE_PRODUCT = "TK_CONVERT(a, int64_t) * TK_CONVERT(b, int64_t)"
_EACH_BYTE = "for (int i = 0; i < (int)sizeof a; i++) "
_TO_PAIRS = (
    f"tk_shorts s = (tk_shorts)c; {_EACH_BYTE}"
    "s[i / 2] = (int16_t)(s[i / 2] + ((uint8_t *)&a)[i] * ((int8_t *)&b)[i]); return ({I})s;"
)

_ON_INT32 = {
    "add": "({I})((tk_bits)a + (tk_bits)b)",
    "sub": "({I})((tk_bits)a - (tk_bits)b)",
    "mul": "({I})((tk_bits)a * (tk_bits)b)",
    "neg": "({I})-(tk_bits)a",
    "abs": "({I})((tk_bits)(a ^ a >> 31) - (tk_bits)(a >> 31))",
    "sign": "(a < 0) - (a > 0)",
    "shift_left": "({I})((tk_bits)a << (tk_bits)(b & 31)) & ((tk_bits)b < 32)",
    "shift_right": "a >> ((b | ((tk_bits)b > 31)) & 31)",
    "shift_rounding": "const {I} mask = ({I})((((tk_bits){{0}} + 1) << (tk_bits)b) - 1); "
    "return (a >> b) - ((a & mask) > (mask >> 1) - (a < 0));",
    "mul_high": f"TK_CONVERT(({_WIDE_PRODUCT} + 0x40000000) >> 31, int32_t)",
    "mul_upper": f"TK_CONVERT({_WIDE_PRODUCT} >> 32, int32_t)",
    "mul_double": "typedef TK_LANES_OF(double) D; typedef TK_LANES_OF(int64_t) W; "
    "const W bits = TK_CONVERT(b, int64_t) * 0x100000000 + TK_CONVERT((tk_bits)c, int64_t); "
    "const D x = TK_CONVERT(a, double) * (D)bits; const W size = (W)x & INT64_MAX; "
    "const W fits = (size - 0x41d0000000000000) >> 63; "
    f"const D kept = (D)((size & fits) | (~fits & 0x41d0000000000000)) + {ALMOST_HALF}; "
    "return TK_CONVERT((D)((W)kept | ((W)x & INT64_MIN)), int32_t);",
    "dot_pairs": "const {I} x = ({I})((tk_bits)a << 16) >> 16, y = ({I})((tk_bits)b << 16) >> 16; "
    "return c + x * y + (a >> 16) * (b >> 16);",
    "add_pairs": "({I})((tk_shorts)a + (tk_shorts)b)",
    "add_low_product": "c + (({I})((tk_bits)a << 16) >> 16) * (({I})((tk_bits)b << 16) >> 16)",
    "add_high_product": "c + (a >> 16) * (b >> 16)",
    "load_int8": "tk_shorts s; for (int i = 0; i < (int)sizeof s / 2; i++) "
    "s[i] = ((const int8_t *)from)[i]; return ({I})s;",
    "sum_pairs": "(({I})((tk_bits)a << 16) >> 16) * (({I})((tk_bits)b << 16) >> 16) + "
    "(a >> 16) * (b >> 16)",
    "dot_bytes": _EACH_BYTE + "c[i / 4] += ((uint8_t *)&a)[i] * ((int8_t *)&b)[i]; return c;",
    "dot_signed_bytes": _EACH_BYTE + "c[i / 4] += ((int8_t *)&a)[i] * ((int8_t *)&b)[i]; return c;",
    "bytes_to_pairs": "{I} c = {{0}}; " + _TO_PAIRS,
    "dot_bytes_to_pairs": _TO_PAIRS,
}


_BY_TYPE = {
    FLOAT32: _ON_FLOATS | _ON_FLOAT32,
    FLOAT64: _ON_FLOATS,
    BOOL: _ON_TRUTH_VALUES,
    INT32: _ON_ANY_INTEGERS | _ON_INT32,
    INT64: _ON_ANY_INTEGERS | _ON_INT64,
}


def vector_type(dtype: DType, lanes: int, target: Target) -> str:
    bits = 8 * target.vector_bytes // lanes
    if dtype == BOOL and bits == 32:
        return f"mask{lanes}"
    return f"{'f' if is_float(dtype) else 'i'}{bits}x{lanes}"


def vector_prelude(lanes: int) -> str:
    sizes = {"lanes": lanes, "half": lanes // 2, "bytes": 4 * lanes}
    return template("cpu.emit", "vectors.h.in", **sizes, numbers=_listed(range(lanes)))


def picking(first: str, second: str, picks: Sequence[int], target: Target) -> str:
    return f"TK_PICK({vector_type(BOOL, len(picks), target)}, {first}, {second}, {_listed(picks)})"


def _listed(parts: Iterable[object]) -> str:
    return ", ".join(map(str, parts))


def spelling_name(function: str, operand: DType) -> str:
    """What a target calls the operation."""
    if operand.itemsize == 8:
        return f"{operand}_{function}"
    if not is_integer(operand) or function == "load_int8":
        return function
    return f"{function}_{operand}" if function.endswith("_first") else f"int_{function}"


def vector_body(function: str, operand: DType, lanes: int, target: Target) -> str | None:
    """`lanes` are the result's."""
    kinds = {"F": FLOAT32, "M": BOOL, "I": INT32}
    types = {name: vector_type(dtype, lanes, target) for name, dtype in kinds.items()}
    if body := _by_position(function, operand, lanes, target):
        return body
    if operand != BOOL and (name := spelling_name(function, operand)) in target.spellings:
        return target.spellings[name]
    if is_integer(operand) and function.endswith("_first"):
        return _integer_access(function, operand)
    body = _BY_TYPE.get(operand, _ON_ANY_INTEGERS).get(function)
    return body and body.format(**types, MOST=f"INT{8 * operand.itemsize}_MAX")


def _by_position(function: str, operand: DType, lanes: int, target: Target) -> str | None:
    def vector(dtype: DType, elements: Iterable[object]) -> str:
        return f"({vector_type(dtype, lanes, target)}){{{_listed(elements)}}}"

    match function:
        case "splat":
            return vector(operand, ["-(a != 0)" if operand == BOOL else "a"] * lanes)
        case "narrow":
            return "a"
        case "first_lanes":
            return f"{vector(BOOL, range(lanes))} < (int32_t)a"
        case "widen_low" | "widen_high":
            first = lanes if function == "widen_high" else 0
            return vector(FLOAT64, (f"a[{first + at}]" for at in range(lanes)))
        case "join":
            return vector(FLOAT32, (f"(float){x}[{at}]" for x in "ab" for at in range(lanes // 2)))
    return None


def _integer_access(function: str, dtype: DType) -> str:
    """GCC converts well only between neighbouring widths."""
    element = scalar_type(dtype)
    way = "TK_CONVERT(a, int16_t)" if dtype.itemsize == 1 else "a"
    narrow, size = f"TK_LANES_OF({element})", f"(size_t)count * {dtype.itemsize}"
    if function == "store_first":
        return f"const {narrow} b = TK_CONVERT({way}, {element}); memcpy(to, &b, {size});"
    return f"{narrow} a = {{0}}; memcpy(&a, from, {size}); return TK_CONVERT({way}, int32_t);"


def vector_cast(source: DType, result: DType, lanes: int, target: Target) -> str | None:
    if result == BOOL:
        return "a != 0"
    if source == BOOL:
        vector, mask = (vector_type(dtype, lanes, target) for dtype in (result, BOOL))
        return f"({vector})(a & ({mask})(({vector}){{0}} + 1))"
    if result == FLOAT32:
        return "TK_CONVERT(a, float)"
    if source == FLOAT32:
        return None
    if np.can_cast(source, result):
        return "a"
    spare = 32 - 8 * result.itemsize
    return (
        f"(i32x{lanes})((tk_bits)a << {spare}) >> {spare}"
        if result.kind == "i"
        else f"a & {limits(result)[1]}"
    )


def shuffles(lanes: int, target: Target) -> list[str]:
    """Swapping halves, then quarters, and so on, brings every lane together with every other."""
    distances = (lanes >> level for level in range(1, lanes.bit_length()))
    return [picking("a", "a", [lane ^ each for lane in range(lanes)], target) for each in distances]
