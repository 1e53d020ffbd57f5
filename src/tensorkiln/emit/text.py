"""Names, numbers and strings as C. Text from a model gets into C through here only."""

import math
import re
from collections.abc import Iterable
from importlib.resources import files
from string import Template

import numpy as np

from tensorkiln.base.dtypes import BOOL, FLOAT32, FLOAT64, DType, is_float
from tensorkiln.base.narrow import is_narrow

_WORDS_IN_A_LINE = 4
_RESERVED = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl complex concept const const_cast consteval constexpr constinit
    continue decltype default delete do double dynamic_cast else enum errno explicit export extern
    false float for friend goto i386 if inline int linux long math_errhandling mutable namespace
    new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast
    stderr stdin stdout struct switch template this thread_local throw true try typedef typeid
    typename typeof typeof_unqual union unix unsigned using virtual void volatile while xor xor_eq
"""


def identifier(text: str, fallback: str) -> str:
    """Lower case, which keeps clear of the system's macros."""
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:64]
    if not name[:1].isalpha():
        return f"{fallback}_{name}".rstrip("_")
    is_macro = name.startswith(("sa_", "si_", "sigev_", "sched_"))
    is_taken = is_macro or name.endswith("_t") or name in _RESERVED.split()
    return f"{name}_" if is_taken else name


def distinct_identifiers(texts: Iterable[str], fallback: str) -> list[str]:
    taken: dict[str, None] = {}
    for text in texts:
        name = identifier(text, fallback)
        while name in taken:
            name += f"_{len(taken)}"
        taken[name] = None
    return list(taken)


def string(text: str) -> str:
    """A literal that is also safe inside a comment."""
    return '"' + "".join(map(_character, text.encode(errors="replace")[:1000])) + '"'


def comment(text: str) -> str:
    return "/* " + string(text.replace("*", "x"))[1:-1] + " */"


def _character(code: int) -> str:
    return chr(code) if 32 <= code < 127 and code not in b'"\\?*' else f"\\{code:03o}"


def scalar_type(dtype: DType) -> str:
    if is_narrow(dtype):
        return f"uint{dtype.itemsize * 8}_t"
    return {BOOL: "uint8_t", FLOAT32: "float", FLOAT64: "double"}.get(dtype, f"{dtype.name}_t")


def element_type(dtype: DType, is_const: bool) -> str:
    return f"const {scalar_type(dtype)}" if is_const else scalar_type(dtype)


def number(value: float, dtype: DType) -> str:
    if not is_float(dtype):
        whole = int(value)
        return "INT64_MIN" if whole == -(2**63) else f"{whole}u" if whole >= 2**63 else str(whole)
    with np.errstate(over="ignore"):
        rounded = dtype.type(value)
    if math.isfinite(rounded):
        shortest = float(np.format_float_scientific(rounded))
        return f"{shortest!r}f" if dtype == FLOAT32 else repr(shortest)
    return "NAN" if math.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"


def words(data: bytes) -> list[str]:
    """The lines of an array of little-endian `uint64_t`, which is never empty."""
    numbers = np.frombuffer(data + bytes(-len(data) % 8) or bytes(8), "<u8").tolist()
    rows = (numbers[at : at + _WORDS_IN_A_LINE] for at in range(0, len(numbers), _WORDS_IN_A_LINE))
    return [" ".join(f"{word:#x}u," for word in row) for row in rows]


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def template(package: str, file: str, **fields: object) -> str:
    return Template(files(f"tensorkiln.{package}").joinpath(file).read_text()).substitute(fields)


def inline_function(
    name: str, result: str, parameters: str, body: str, is_forced: bool = False
) -> str:
    """Firmware forces that, since it may be built without optimisation."""
    statements = as_statements(body, returns=result != "void")
    kind = "TK_INLINE" if is_forced else "static inline"
    return f"{kind} {result} {name}({parameters}) {{{statements}\n}}\n"


def as_statements(body: str, returns: bool = True) -> str:
    """A body is lines that start with a line break, one line of statements, or an expression."""
    if body.startswith("\n"):
        return body
    if body.endswith(";"):
        return f"\n    {body}"
    return f"\n    return {body};" if returns else f"\n    {body};"
