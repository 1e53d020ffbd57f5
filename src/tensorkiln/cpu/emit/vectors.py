"""How vector operations are spelt in the GNU vector extensions, which GCC and Clang share.

Operands are `a`, `b` and `c`. A truth value is a lane of all ones or all zeros, and integers
of up to 32 bits are held as int32. `load_first` has the parameters `from` and `count`, and
`store_first` has `to`, `a` and `count`. What is not listed here is done lane by lane.
"""

import numpy as np

from tensorkiln.base.dtypes import BOOL, FLOAT32, INT32, DType, is_integer, limits
from tensorkiln.base.scalars import ALMOST_HALF
from tensorkiln.emit.text import scalar_type, template
from tensorkiln.targets import Target

_CONTRACTED = "\n#ifdef __clang__\n#pragma STDC FP_CONTRACT ON\n#endif\n    return a * b + c;"

_PORTABLE = {
    "add": "a + b",
    "mul": "a * b",
    "neg": "-a",
    "abs": "({F})(({M})a & 0x7fffffff)",
    "less": "a < b",
    "less_equal": "a <= b",
    "equal": "a == b",
    "greater_of": "TK_BLEND({F}, a > b, a, b)",
    "lesser_of": "TK_BLEND({F}, a < b, a, b)",
    "max": "TK_BLEND({F}, (a > b) | (a != a), a, b)",
    "min": "TK_BLEND({F}, (a < b) | (a != a), a, b)",
    "select": "TK_BLEND({F}, a, b, c)",
    "fma": _CONTRACTED,
    "add_product": _CONTRACTED,
    "to_bits": "({I})a",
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
    "load_first": "{F} a = {{0}}; for (int i = 0; i < count; i++) a[i] = from[i]; return a;",
    "store_first": "for (int i = 0; i < count; i++) to[i] = a[i];",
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
    **{name: _PORTABLE[name] for name in ("less", "less_equal", "equal")},
    "max": "TK_BLEND({I}, a > b, a, b)",
    "min": "TK_BLEND({I}, a < b, a, b)",
    "select": "TK_BLEND({I}, a, b, c)",
    "bit_and": "a & b",
    "bit_or": "a | b",
    "bit_xor": "a ^ b",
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
    "from_bits": "({F})a",
    "shift_within": "a >> b",
    "shift_right": "a >> ((b | ((tk_bits)b > 31)) & 31)",
    "shift_rounding": "const {I} mask = ({I})(((tk_bits)-(b == b) << (tk_bits)b) - 1); "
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
    "sum_pairs": "(({I})((tk_bits)a << 16) >> 16) * (({I})((tk_bits)b << 16) >> 16) + "
    "(a >> 16) * (b >> 16)",
    "dot_bytes": _EACH_BYTE + "c[i / 4] += ((uint8_t *)&a)[i] * ((int8_t *)&b)[i]; return c;",
    "dot_signed_bytes": _EACH_BYTE + "c[i / 4] += ((int8_t *)&a)[i] * ((int8_t *)&b)[i]; return c;",
    "bytes_to_pairs": "{I} c = {{0}}; " + _TO_PAIRS,
    "dot_bytes_to_pairs": _TO_PAIRS,
}


def vector_type(dtype: DType, lanes: int) -> str:
    return f"mask{lanes}" if dtype == BOOL else f"{'f' if dtype == FLOAT32 else 'i'}32x{lanes}"


def vector_prelude(lanes: int) -> str:
    numbers = ", ".join(map(str, range(lanes)))
    return template("cpu.emit", "vectors.h.in", lanes=lanes, bytes=4 * lanes, numbers=numbers)


def spelling_name(function: str, operand: DType) -> str:
    """What a target calls the operation."""
    if not is_integer(operand):
        return function
    return f"{function}_{operand}" if function.endswith("_first") else f"int_{function}"


def vector_body(function: str, operand: DType, lanes: int, target: Target) -> str | None:
    names = {"F": f"f32x{lanes}", "M": f"mask{lanes}", "I": f"i32x{lanes}"}
    if function == "splat":
        element = "-(a != 0)" if operand == BOOL else "a"
        return f"({vector_type(operand, lanes)}){{{', '.join([element] * lanes)}}}"
    if function in ("zip_low", "zip_high"):
        first = lanes // 2 if function == "zip_high" else 0
        picks = (first + lane // 2 + lane % 2 * lanes for lane in range(lanes))
        return f"TK_PICK(a, b, {', '.join(map(str, picks))})"
    if function == "narrow":
        return "a"
    if function == "first_lanes":
        return "TK_FIRST(a)"
    if operand == BOOL:
        return _ON_TRUTH_VALUES[function].format(**names)
    if (name := spelling_name(function, operand)) in target.spellings:
        return target.spellings[name]
    if not is_integer(operand):
        return _PORTABLE[function].format(**names) if function in _PORTABLE else None
    if function.endswith("_first"):
        return _integer_access(function, operand)
    table = _ON_ANY_INTEGERS | (_ON_INT32 if operand == INT32 else {})
    return table[function].format(**names) if function in table else None


def _integer_access(function: str, dtype: DType) -> str:
    """GCC converts well only between neighbouring widths."""
    element = scalar_type(dtype)
    way = "TK_CONVERT(a, int16_t)" if dtype.itemsize == 1 else "a"
    narrow, size = f"TK_LANES_OF({element})", f"(size_t)count * {dtype.itemsize}"
    if function == "store_first":
        return f"const {narrow} b = TK_CONVERT({way}, {element}); memcpy(to, &b, {size});"
    return f"{narrow} a = {{0}}; memcpy(&a, from, {size}); return TK_CONVERT({way}, int32_t);"


def vector_cast(source: DType, result: DType, lanes: int) -> str | None:
    if result == BOOL:
        return "a != 0"
    if source == BOOL:
        return f"(f32x{lanes})(a & 0x3f800000)" if result == FLOAT32 else "a & 1"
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


def shuffles(lanes: int) -> list[str]:
    """Swapping halves, then quarters, and so on, brings every lane together with every other."""
    distances = (lanes >> level for level in range(1, lanes.bit_length()))
    orders = (", ".join(str(lane ^ distance) for lane in range(lanes)) for distance in distances)
    return [f"TK_SHUFFLE(a, {order})" for order in orders]
