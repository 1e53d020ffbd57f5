"""How vector operations are spelt in the GNU vector extensions, which GCC and Clang share.

Operands are `a`, `b` and `c`. A truth value is a lane of all ones or all zeros. `load_first` has
the parameters `from` and `count`, and `store_first` has `to`, `a` and `count`. What is not listed
here is done lane by lane.
"""

from tensorkiln.dtypes import BOOL, DType
from tensorkiln.emit.text import template
from tensorkiln.targets import Target

_CONTRACTED = "\n#ifdef __clang__\n#pragma STDC FP_CONTRACT ON\n#endif\n    return a * b + c;"

_PORTABLE = {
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
    "power_of_two": "({F})((tk_bits)a << 23)",
    "cast": "a != 0.0f",
    "first_lanes": "TK_FIRST(a)",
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
    "cast": "({F})(a & 0x3f800000)",
}


def vector_type(dtype: DType, lanes: int) -> str:
    return f"mask{lanes}" if dtype == BOOL else f"f32x{lanes}"


def vector_prelude(lanes: int) -> str:
    numbers = ", ".join(map(str, range(lanes)))
    return template("emit", "vectors.h.in", lanes=lanes, bytes=4 * lanes, numbers=numbers)


def vector_body(function: str, operand: DType, lanes: int, target: Target) -> str | None:
    names = {"F": f"f32x{lanes}", "M": f"mask{lanes}"}
    if function == "splat":
        element = "-(a != 0)" if operand == BOOL else "a"
        return f"({vector_type(operand, lanes)}){{{', '.join([element] * lanes)}}}"
    if operand == BOOL:
        return _ON_TRUTH_VALUES[function].format(**names)
    if function in target.spellings:
        return target.spellings[function]
    return _PORTABLE[function].format(**names) if function in _PORTABLE else None


def shuffles(lanes: int) -> list[str]:
    """Swapping halves, then quarters, and so on, brings every lane together with every other."""
    distances = (lanes >> level for level in range(1, lanes.bit_length()))
    orders = (", ".join(str(lane ^ distance) for lane in range(lanes)) for distance in distances)
    return [f"TK_SHUFFLE(a, {order})" for order in orders]
