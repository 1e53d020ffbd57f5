"""The x86-64 targets, best first."""

from collections.abc import Callable
from dataclasses import replace

from tensorkiln.targets.products import (
    BFLOAT16_PAIRS,
    BYTES,
    BYTES_TO_PAIRS,
    HALVES,
    PAIRS,
    SIGNED_BYTES,
    MatrixUnit,
)
from tensorkiln.targets.target import Target

_V3_FEATURES = frozenset({"AVX", "AVX2", "FMA3", "F16C"})


def _in_place(instruction: str, kind: str = "v") -> str:
    """Left to choose the form, GCC moves the sums of a tile around and spills some."""
    operands = f'"+{kind}"(c) : "{kind}"(a), "{kind}"(b)'
    return f'__asm__("{instruction} %2, %1, %0" : {operands}); return c;'


_TO_PAIRS = {
    "int_bytes_to_pairs": '__asm__("vpmaddubsw %2, %1, %0" : "=v"(a) : "v"(a), "vm"(b)); return a;',
    "int_dot_bytes_to_pairs": 'tk_shorts t; __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" '
    ': "+v"(c), "=&v"(t) : "v"(a), "vm"(b)); return c;',
    "int_sum_pairs": '__asm__("vpmaddwd %1, %0, %0" : "+v"(a) : "vm"(b)); return a;',
}


def _summed(multiply: str) -> str:
    """Integer additions may be regrouped, so GCC would form all products first and spill them."""
    return f'c += {multiply.format("(tk_shorts)a, (tk_shorts)b")}; __asm__("" : "+v"(c)); return c;'


def _upper_halves(lanes: int, multiply: str) -> dict[str, str]:
    """The instruction multiplies even lanes into 64 bits, so odd ones take a second turn."""
    odd, vector = ", ".join(str(lane | 1) for lane in range(lanes)), f"i32x{lanes}"
    both = multiply.format("a", "b"), multiply.format(*(f"TK_SHUFFLE({x}, {odd})" for x in "ab"))
    picks = ", ".join(str((lane | 1) + lanes * (lane % 2)) for lane in range(lanes))

    def upper_halves(form: str) -> str:
        halves = ", ".join(f"({vector})({form.format(each)})" for each in both)
        return f"__builtin_shuffle({halves}, ({vector}){{{picks}}})"

    rounded = upper_halves("((tk_wide){} + 0x40000000) << 1")
    return {"int_mul_upper": upper_halves("{}"), "int_mul_high": rounded}


def _for_bytes(function: str, spelling: str) -> dict[str, str]:
    """X stands for the letter by which instructions extend a sign or zeros."""
    return {f"{function}_{x}": spelling.replace("X", y) for x, y in (("int8", "s"), ("uint8", "z"))}


def _on_floats(lanes: int, spell: Callable[[str, str, str], str]) -> dict[str, str]:
    """`spell` takes an instruction, `ps` or `pd`, and its operands."""
    found: dict[str, str] = {}
    for prefix, kind, vector in (
        ("", "ps", f"f32x{lanes}"),
        ("float64_", "pd", f"f64x{lanes // 2}"),
    ):
        own = {"sqrt": spell("sqrt", kind, "a")}
        for extreme, plain in (("max", "greater_of"), ("min", "lesser_of")):
            own[plain] = spell(extreme, kind, "a, b")
            own[extreme] = f"({vector})((tk_bits){own[plain]} | (tk_bits)(a != a))"
        if lanes > 4:
            own["fma"] = spell("vfmadd", kind, "a, b, c")
            own["add_product"] = _in_place(f"vfmadd231{kind}")
            rounding = f"vround{kind}" if lanes == 8 else f"vrndscale{kind}"
            for mode, name in enumerate(("round", "floor", "ceil"), 8):
                own[name] = f'__asm__("{rounding} ${mode}, %0, %0" : "+v"(a)); return a;'
        found |= {prefix + name: text for name, text in own.items()}
    return found


def _masked(instruction: str, kind: str, operands: str) -> str:
    kept = "" if instruction == "vfmadd" else ", a"
    return f"__builtin_ia32_{instruction}{kind}512_mask({operands}{kept}, -1, 4)"


def _halves(lanes: int) -> dict[str, str]:
    source = f"*(const char (*)[{2 * lanes}])from"
    load = f'f32x{lanes} a; __asm__("{{}} %1, %0" : "=v"(a) : "m"({source}));'
    half = "%t0" if lanes == 16 else "%x0"
    return {
        "to_float16": f'i32x{lanes} r; __asm__("vcvtps2ph $0, %1, {half}; vpmovzxwd {half}, %0" '
        ': "=v"(r) : "v"(a)); return r;',
        "int_from_float16": f'f32x{lanes} r; __asm__("vcvtph2ps %1, %0" '
        ': "=v"(r) : "v"(TK_CONVERT(a, int16_t))); return r;',
        "load_float16": load.format("vcvtph2ps") + " return a;",
        "load_bfloat16": load.format("vpmovzxwd") + f" return (f32x{lanes})((tk_bits)a << 16);",
    }


_FIRST = "(1 << count) - 1"
_V4_INTEGERS = {
    "int_max": "__builtin_ia32_pmaxsd512_mask(a, b, a, 0xffff)",
    "int_min": "__builtin_ia32_pminsd512_mask(a, b, a, 0xffff)",
    "int_dot_pairs": _summed("__builtin_ia32_pmaddwd512_mask({}, a, 0xffff)"),
    **_upper_halves(16, "__builtin_ia32_pmuldq512_mask({}, {}, (tk_longs){{0}}, 0xff)"),
    **_for_bytes(
        "load_first",
        "__builtin_ia32_pmovXxbd512_mask(__builtin_ia32_loaddquqi128_mask("
        f"(const char *)from, (tk_sixteen){{0}}, {_FIRST}), (i32x16){{0}}, 0xffff)",
    ),
    **_for_bytes("store_first", f"__builtin_ia32_pmovdb512mem_mask((void *)to, a, {_FIRST})"),
    "store_first_int16": f"__builtin_ia32_pmovdw512mem_mask((void *)to, a, {_FIRST})",
    "load_first_int32": f"__builtin_ia32_loaddqusi512_mask(from, (i32x16){{0}}, {_FIRST})",
    "store_first_int32": f"__builtin_ia32_storedqusi512_mask(to, a, {_FIRST})",
}
_LOW_BYTES = (
    "const __auto_type words = __builtin_ia32_packssdw128(__builtin_ia32_si_si256(a & 255), "
    "__builtin_ia32_vextractf128_si256(a & 255, 1)); "
    "const tk_sixteen bytes = __builtin_ia32_packuswb128(words, words); "
    "memcpy(to, &bytes, (size_t)count);"
)
_V3_INTEGERS = {
    "int_max": "__builtin_ia32_pmaxsd256(a, b)",
    "int_min": "__builtin_ia32_pminsd256(a, b)",
    **_upper_halves(8, "__builtin_ia32_pmuldq256({}, {})"),
    **_for_bytes(
        "load_first",
        "long long n = 0; memcpy(&n, from, (size_t)count); "
        "return __builtin_ia32_pmovXxbd256((tk_sixteen)(tk_two_longs){n, 0});",
    ),
    **_for_bytes("store_first", _LOW_BYTES),
    "load_first_int16": "TK_LANES_OF(int16_t) n = {0}; memcpy(&n, from, 2 * (size_t)count); "
    "return __builtin_ia32_pmovsxwd256(n);",
    "store_first_int16": "const __auto_type n = __builtin_ia32_packusdw128("
    "__builtin_ia32_si_si256(a & 0xffff), __builtin_ia32_vextractf128_si256(a & 0xffff, 1)); "
    "memcpy(to, &n, 2 * (size_t)count);",
    "load_first_int32": "__builtin_ia32_maskloadd256((const void *)from, TK_FIRST(count))",
}

_V4 = Target(
    "x86-64-v4",
    "x86_64",
    prefers_pairs=True,
    products=(BYTES_TO_PAIRS, PAIRS, *HALVES),
    vector_bytes=64,
    registers=32,
    tile_vectors=4,
    cache_bytes=1 << 20,
    has_fma=True,
    features=_V3_FEATURES | {"AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL"},
    optional_spellings={
        **_on_floats(16, _masked),
        **_V4_INTEGERS,
    },
    spellings={
        **_halves(16),
        "any": "__builtin_ia32_cvtd2mask512((i32x16)a) != 0",
        **_TO_PAIRS,
        "load_first": "__builtin_ia32_loadups512_mask(from, (f32x16){0}, (1 << count) - 1)",
        "store_first": "__builtin_ia32_storeups512_mask(to, a, (1 << count) - 1)",
    },
)
_AVX2 = Target(
    "x86-64-v3",
    "x86_64",
    prefers_pairs=True,
    products=(BYTES_TO_PAIRS, PAIRS, *HALVES),
    vector_bytes=32,
    tile_vectors=3,
    cache_bytes=512 << 10,
    has_fma=True,
    features=_V3_FEATURES,
    optional_spellings={
        **_on_floats(8, "__builtin_ia32_{}{}256({})".format),
        "select": "__builtin_ia32_blendvps256(c, b, (f32x8)a)",
        "float64_select": "__builtin_ia32_blendvpd256(c, b, (f64x4)a)",
        **_V3_INTEGERS,
    },
    spellings={
        **_halves(8),
        "load_first": "__builtin_ia32_maskloadps256((const void *)from, TK_FIRST(count))",
        # A masked store is slow on AMD's cores.
        "store_first": "if (__builtin_constant_p(count)) memcpy(to, &a, 4 * (size_t)count); "
        "else __builtin_ia32_maskstoreps256((void *)to, TK_FIRST(count), a);",
        "any": "__builtin_ia32_movmskps256((f32x8)a) != 0",
        "int_dot_pairs": _summed("__builtin_ia32_pmaddwd256({})"),
        **_TO_PAIRS,
    },
)
_SSE2 = Target(
    "x86-64",
    "x86_64",
    prefers_pairs=True,
    vector_bytes=16,
    optional_spellings=_on_floats(4, "__builtin_ia32_{}{}({})".format),
    spellings={
        "any": "__builtin_ia32_movmskps((f32x4)a) != 0",
        "int_dot_pairs": _summed("__builtin_ia32_pmaddwd128({})"),
    },
)


def _vnni(prefix: str, kind: str) -> dict[str, str]:
    """The form without AVX-512 reaches only the first 16 registers, which are of the kind x."""
    instructions = {"int_dot_bytes": "vpdpbusd", "int_dot_pairs": "vpdpwssd"}
    return {name: _in_place(prefix + each, kind) for name, each in instructions.items()}


_V3_VNNI = _AVX2.extended("x86-64-v3-vnni", {"AVX_VNNI"}, (BYTES,), _vnni("%{vex%} ", "x"))
_VNNI = _V4.extended("x86-64-v4-vnni", {"AVX512VNNI"}, (BYTES,), _vnni("", "v"))
_BF16 = _VNNI.extended(
    "x86-64-v4-bf16",
    {"AVX512_BF16"},
    (BFLOAT16_PAIRS,),
    {
        "dot_bfloat16": _in_place("vdpbf16ps"),
        "upper_half": "i32x16 r; "
        '__asm__("vcvtneps2bf16 %1, %t0; vpmovsxwd %t0, %0" : "=v"(r) : "v"(a)); return r;',
    },
)
_TILES = MatrixUnit(
    rows=16,
    columns=16,
    steps=16,
    tile=(2, 2),
    gain=16,
    products=(BYTES, SIGNED_BYTES, BFLOAT16_PAIRS),
    macros="amx.h",
    keeping="amx.c",
)
_AMX = replace(
    _BF16.extended("x86-64-v4-amx", {"AMX_BF16", "AMX_INT8"}, matrix_unit=_TILES),
    cache_bytes=2 << 20,
)

TARGETS = (_AMX, _BF16, _VNNI, _V4, _V3_VNNI, _AVX2, _SSE2)
