"""How scalar operations are spelt in strict C99, free of undefined behaviour.

Each spelling is the body of a function of `a`, `b` and `c`, or just the expression that it returns.
"""

from tensorkiln.dtypes import BOOL, FLOAT32, UINT64, DType, is_float, is_integer
from tensorkiln.emit.text import scalar_type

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
    "mod": "{T} r = fmod{f}(a, b); return r != 0 && (r < 0) != (b < 0) ? r + b : r;",
    "power_of_two": "uint32_t n; memcpy(&n, &a, 4); n <<= 23; memcpy(&a, &n, 4); return a;",
}

_LIBRARY = {"abs": "fabs", "rem": "fmod", "round": "rint"}

_UNSIGNED = {
    "add": "({T})((uint64_t)a + (uint64_t)b)",
    "sub": "({T})((uint64_t)a - (uint64_t)b)",
    "mul": "({T})((uint64_t)a * (uint64_t)b)",
    "neg": "({T})(0 - (uint64_t)a)",
    "abs": "a",
    "sign": "a != 0",
    "bit_xor": "a ^ b",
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
    "div": "b == -1 ? ({T})(0 - (uint64_t)a) : a / b",
    "rem": "b == -1 ? 0 : a % b",
    "mod": "{T} r = b == -1 ? 0 : a % b; return r != 0 && (r < 0) != (b < 0) ? r + b : r;",
    "pow": "if (b < 0 && a != 1 && a != -1) return 0; " + _UNSIGNED["pow"],
}


def scalar_body(function: str, operands: list[DType], result: DType, has_fma: bool) -> str:
    dtype = operands[-1]
    suffix = "f" * (dtype == FLOAT32)
    if function == "cast":
        return _cast(dtype, result)
    if function == "fma" and has_fma:
        return f"__builtin_fma{suffix}(a, b, c)"
    table = (
        _ANY | (_FLOAT if is_float(dtype) else _UNSIGNED) | (_SIGNED if dtype.kind == "i" else {})
    )
    if function in table:
        return table[function].format(T=scalar_type(dtype), f=suffix)
    return f"{_LIBRARY.get(function, function)}{suffix}({', '.join('abc'[: len(operands)])})"


def _cast(source: DType, result: DType) -> str:
    if BOOL in (source, result):
        return "a != 0"
    if not (is_float(source) and is_integer(result)):
        return f"({scalar_type(result)})a"
    if result == UINT64:
        return "a >= 0x1p64 ? UINT64_MAX : a > 0 ? (uint64_t)a : 0"
    wide = "a >= 0x1p63 ? INT64_MAX : a <= -0x1p63 ? INT64_MIN : a == a ? (int64_t)a : 0"
    return f"({scalar_type(result)})({wide})"
