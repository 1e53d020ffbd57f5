"""How scalar operations are spelt in strict C99, free of undefined behaviour.

Each spelling is the body of a function of `a`, `b` and `c`, or just the expression that it returns.
"""

from tensorkiln.base.dtypes import BOOL, FLOAT32, UINT64, DType, is_float, is_integer
from tensorkiln.base.scalars import ALMOST_HALF, TRIGONOMETRIC
from tensorkiln.emit.text import scalar_type
from tensorkiln.errors import UnsupportedError

_ANY = {
    "equal": "a == b",
    "less": "a < b",
    "less_equal": "a <= b",
    "greater_of": "a > b ? a : b",
    "lesser_of": "a < b ? a : b",
    "max": "a > b ? a : b",
    "min": "a < b ? a : b",
    "select": "a ? b : c",
    "and": "a && b",
    "or": "a || b",
    "xor": "!a != !b",
    "not": "!a",
}

_FLOAT = {
    "neg": "-a",
    "max": "a > b || a != a ? a : b",
    "min": "a < b || a != a ? a : b",
    "sign": "a > 0 ? 1 : a < 0 ? -1 : a",
    "fma": "a * b + c",
    "normal_cdf": "erfc{f}(a * -0.7071067811865476) / 2",
    "mod": "{T} r = fmod{f}(a, b); "
    "return r == 0 ? copysign{f}(({T})0, b) : (r < 0) != (b < 0) ? r + b : r;",
    "upper_half": "uint32_t n; memcpy(&n, &a, 4); "
    "return (int32_t)(a == a ? n + 0x7fff + (n >> 16 & 1) : n | 0x400000) >> 16;",
    "power_of_two": "uint32_t n; memcpy(&n, &a, 4); n <<= 23; memcpy(&a, &n, 4); return a;",
}

_SAME_IN_LIBM = (
    *TRIGONOMETRIC,
    "atan2",
    "pow",
    "floor",
    "ceil",
    "sqrt",
    "exp",
    "log",
    "log1p",
    "expm1",
    "erf",
)
_IN_LIBM = {"abs": "fabs", "rem": "fmod", "round": "rint", **{name: name for name in _SAME_IN_LIBM}}

_UNSIGNED = {
    "add": "({T})(({U})a + ({U})b)",
    "sub": "({T})(({U})a - ({U})b)",
    "mul": "({T})(({U})a * ({U})b)",
    "neg": "({T})(0 - (uint64_t)a)",
    "abs": "a",
    "sign": "a != 0",
    "bit_xor": "a ^ b",
    "bit_and": "a & b",
    "bit_or": "a | b",
    "shift_left": "(uint64_t)b < 8 * sizeof a ? ({T})(({U})a << b) : 0",
    "shift_right": "b < 8 * sizeof a ? a >> b : 0",
    "div": "a / b",
    "rem": "a % b",
    "mod": "a % b",
    "pow": "uint64_t x = (uint64_t)a, r = 1; "
    "for (; b; b /= 2, x *= x) if (b % 2) r *= x; return ({T})r;",
}

_SIGNED = {
    "abs": "a < 0 ? ({T})(0 - (uint64_t)a) : a",
    "sign": "(a > 0) - (a < 0)",
    "shift_right": "(uint64_t)b < 8 * sizeof a ? a >> b : -(a < 0)",
    "mul_high": "(int32_t)(((int64_t)a * b + 0x40000000) >> 31)",
    "mul_upper": "(int32_t)((int64_t)a * b >> 32)",
    "shift_within": "a >> b",
    "shift_rounding": "const int32_t mask = (int32_t)(((uint32_t)1 << b) - 1); "
    "return (a >> b) + ((a & mask) > (mask >> 1) + (a < 0));",
    "leading_zeros": "int32_t n = 32; uint32_t x = (uint32_t)a; for (; x; x >>= 1) n--; return n;",
    "mul_double": "const uint64_t bits = (uint64_t)(uint32_t)b << 32 | (uint32_t)c; double x; "
    "memcpy(&x, &bits, 8); x *= a; x = x > 0x1p30 ? 0x1p30 : x < -0x1p30 ? -0x1p30 : x; "
    f"return (int32_t)(x < 0 ? x - {ALMOST_HALF} : x + {ALMOST_HALF});",
    "div": "b == -1 ? ({T})(0 - (uint64_t)a) : a / b",
    "rem": "b == -1 ? 0 : a % b",
    "mod": "{T} r = b == -1 ? 0 : a % b; return r != 0 && (r < 0) != (b < 0) ? r + b : r;",
    "pow": "if (b < 0 && a != 1 && a != -1) return 0; " + _UNSIGNED["pow"],
}


_WITH_DSP = {
    "even_bytes": ("sxtb16 %0, %1", "TK_PAIR((int8_t)a, (int8_t)(a >> 16))"),
    "odd_bytes": ("sxtb16 %0, %1, ror #8", "TK_PAIR((int8_t)(a >> 8), a >> 24)"),
    "even_bytes_plus": (
        "sxtab16 %0, %2, %1",
        "TK_PAIR((int8_t)a + b, (int8_t)(a >> 16) + (b >> 16))",
    ),
    "odd_bytes_plus": (
        "sxtab16 %0, %2, %1, ror #8",
        "TK_PAIR((int8_t)(a >> 8) + b, (a >> 24) + (b >> 16))",
    ),
    "add_low_product": ("smlabb %0, %1, %2, %3", "c + (int16_t)a * (int16_t)b"),
    "add_high_product": ("smlatt %0, %1, %2, %3", "c + (a >> 16) * (b >> 16)"),
}
"""Each works on words of two int16: the instruction, and the same in plain C."""


def _with_dsp(function: str, arity: int) -> str:
    instruction, plain = _WITH_DSP[function]
    operands = ", ".join(f'"r"({letter})' for letter in "abc"[:arity])
    return (
        "\n#if TK_HAS_DSP"
        f'\n    int32_t r;\n    __asm__("{instruction}" : "=r"(r) : {operands});\n    return r;'
        f"\n#else\n    return {plain};\n#endif"
    )


def scalar_body(function: str, operands: list[DType], result: DType, has_fma: bool) -> str:
    dtype = operands[-1]
    suffix = "f" if dtype == FLOAT32 else ""
    if function == "cast":
        return _cast(dtype, result)
    if function in ("to_bits", "from_bits"):
        return f"{scalar_type(result)} r; memcpy(&r, &a, sizeof r); return r;"
    if function in _WITH_DSP:
        return _with_dsp(function, len(operands))
    if function == "fma" and has_fma:
        return f"__builtin_fma{suffix}(a, b, c)"
    table = (
        _ANY | (_FLOAT if is_float(dtype) else _UNSIGNED) | (_SIGNED if dtype.kind == "i" else {})
    )
    if function in table:
        unsigned = "uint64_t" if dtype.itemsize == 8 else "uint32_t"
        return table[function].format(T=scalar_type(dtype), U=unsigned, f=suffix)
    if not (is_float(dtype) and function in _IN_LIBM):
        raise UnsupportedError(
            f"{function!r} has no spelling in C for {dtype}. Compute it in another way."
        )
    return f"{_IN_LIBM[function]}{suffix}({', '.join('abc'[: len(operands)])})"


def _cast(source: DType, result: DType) -> str:
    if BOOL in (source, result):
        return "a != 0"
    if not (is_float(source) and is_integer(result)):
        return f"({scalar_type(result)})a"
    if result == UINT64:
        return "a >= 0x1p64 ? UINT64_MAX : a > 0 ? (uint64_t)a : 0"
    wide = "a >= 0x1p63 ? INT64_MAX : a <= -0x1p63 ? INT64_MIN : a == a ? (int64_t)a : 0"
    return f"({scalar_type(result)})({wide})"
