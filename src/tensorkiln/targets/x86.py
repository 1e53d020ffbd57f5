"""The x86-64 targets, best first."""

from dataclasses import replace
from typing import Any

from tensorkiln.base.dtypes import INT8, INT16, INT32, UINT8
from tensorkiln.targets.products import HALVES, PAIRS, MultiplyAdd
from tensorkiln.targets.target import Target

_FEATURES = {
    "AVX": ("avx", "basic[2]", 28),
    "AVX2": ("avx2", "extended[1]", 5),
    "FMA3": ("fma", "basic[2]", 12),
    "F16C": ("f16c", "basic[2]", 29),
    "AVX512F": ("avx512f", "extended[1]", 16),
    "AVX512BW": ("avx512bw", "extended[1]", 30),
    "AVX512CD": ("avx512cd", "extended[1]", 28),
    "AVX512DQ": ("avx512dq", "extended[1]", 17),
    "AVX512VL": ("avx512vl", "extended[1]", 31),
    "AVX512VNNI": ("avx512vnni", "extended[2]", 11),
}
"""The compilers' name for each, and its bit in CPUID. Each level has the first few."""
_CPU_TEST = """\
uint32_t basic[4], extended[4], saved[2];
__asm__("cpuid" : "=a"(basic[0]), "=b"(basic[1]), "=c"(basic[2]), "=d"(basic[3]) : "a"(1), "c"(0));
if (!(basic[2] >> 27 & basic[2] >> 28 & 1)) return 0;
__asm__ volatile("xgetbv" : "=a"(saved[0]), "=d"(saved[1]) : "c"(0));
__asm__("cpuid" : "=a"(extended[0]), "=b"(extended[1]), "=c"(extended[2]), "=d"(extended[3])
        : "a"(7), "c"(0));
return !(~saved[0] & {registers:#x}) && ({bits} & 1);"""


def _needing(last: str) -> dict[str, Any]:
    """The operating system has to save the registers too."""
    names = list(_FEATURES)[: list(_FEATURES).index(last) + 1]
    sets, words, bits = zip(*(_FEATURES[name] for name in names))
    test = _CPU_TEST.format(
        registers=0xE6 if "AVX512F" in names else 0x06,
        bits=" & ".join(f"{word} >> {bit}" for word, bit in zip(words, bits)),
    )
    return {"features": tuple(names), "instruction_sets": sets, "cpu_test": test}


# Left to choose the form of the instruction, GCC moves the sums of a tile around and spills some.
_FMA_IN_PLACE = '__asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c;'

_BYTES = MultiplyAdd("dot_bytes", UINT8, INT8, INT32, depth=4)
_SATURATING_BYTES = replace(_BYTES, largest_pair=128)
_DOT_IN_PAIRS = (
    'tk_shorts t; __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0" '
    ': "+v"(c), "=&v"(t) : "v"(a), "vm"(b), "vm"((tk_shorts){0} + 1)); return c;'
)


_BYTES_TO_PAIRS = MultiplyAdd("dot_bytes_to_pairs", UINT8, INT8, INT16, depth=4)
_TO_PAIRS = {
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


def _halves(lanes: int) -> dict[str, str]:
    source = f"*(const char (*)[{2 * lanes}])from"
    load = f'f32x{lanes} a; __asm__("{{}} %1, %0" : "=v"(a) : "m"({source}));'
    return {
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
_V3_INTEGERS = {
    "int_max": "__builtin_ia32_pmaxsd256(a, b)",
    "int_min": "__builtin_ia32_pminsd256(a, b)",
    **_upper_halves(8, "__builtin_ia32_pmuldq256({}, {})"),
    **_for_bytes(
        "load_first",
        "long long n = 0; memcpy(&n, from, (size_t)count); "
        "return __builtin_ia32_pmovXxbd256((tk_sixteen)(tk_two_longs){n, 0});",
    ),
    "load_first_int32": "__builtin_ia32_maskloadd256((const void *)from, TK_FIRST(count))",
}

_V4 = Target(
    "x86-64-v4",
    "x86_64",
    prefers_pairs=True,
    products=(_SATURATING_BYTES, _BYTES_TO_PAIRS, PAIRS, *HALVES),
    vector_bytes=64,
    registers=32,
    tile_vectors=4,
    cache_bytes=1 << 20,
    has_fma=True,
    **_needing("AVX512VL"),
    gcc_spellings={
        "fma": "__builtin_ia32_vfmaddps512_mask(a, b, c, 0xffff, 4)",
        "add_product": _FMA_IN_PLACE,
        "sqrt": "__builtin_ia32_sqrtps512_mask(a, a, 0xffff, 4)",
        "greater_of": "__builtin_ia32_maxps512_mask(a, b, a, 0xffff, 4)",
        "lesser_of": "__builtin_ia32_minps512_mask(a, b, a, 0xffff, 4)",
        **_V4_INTEGERS,
    },
    spellings={
        **_halves(16),
        "int_dot_bytes": _DOT_IN_PAIRS,
        **_TO_PAIRS,
        "load_first": "__builtin_ia32_loadups512_mask(from, (f32x16){0}, (1 << count) - 1)",
        "store_first": "__builtin_ia32_storeups512_mask(to, a, (1 << count) - 1)",
    },
)
_AVX2 = Target(
    "x86-64-v3",
    "x86_64",
    prefers_pairs=True,
    products=(_SATURATING_BYTES, _BYTES_TO_PAIRS, PAIRS, *HALVES),
    vector_bytes=32,
    tile_vectors=3,
    cache_bytes=512 << 10,
    has_fma=True,
    **_needing("F16C"),
    gcc_spellings={
        "fma": "__builtin_ia32_vfmaddps256(a, b, c)",
        "add_product": _FMA_IN_PLACE,
        "sqrt": "__builtin_ia32_sqrtps256(a)",
        "greater_of": "__builtin_ia32_maxps256(a, b)",
        "lesser_of": "__builtin_ia32_minps256(a, b)",
        **_V3_INTEGERS,
    },
    spellings={
        **_halves(8),
        "load_first": "__builtin_ia32_maskloadps256((const void *)from, TK_FIRST(count))",
        "store_first": "__builtin_ia32_maskstoreps256((void *)to, TK_FIRST(count), a)",
        "int_dot_pairs": _summed("__builtin_ia32_pmaddwd256({})"),
        "int_dot_bytes": _DOT_IN_PAIRS,
        **_TO_PAIRS,
    },
)
_SSE2 = Target(
    "x86-64",
    "x86_64",
    prefers_pairs=True,
    vector_bytes=16,
    gcc_spellings={
        "sqrt": "__builtin_ia32_sqrtps(a)",
        "greater_of": "__builtin_ia32_maxps(a, b)",
        "lesser_of": "__builtin_ia32_minps(a, b)",
    },
    spellings={"int_dot_pairs": _summed("__builtin_ia32_pmaddwd128({})")},
)

_VNNI = replace(
    _V4,
    name="x86-64-v4-vnni",
    **_needing("AVX512VNNI"),
    products=(_BYTES, PAIRS, *HALVES),
    spellings={
        **_V4.spellings,
        "int_dot_bytes": '__asm__("vpdpbusd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c;',
        "int_dot_pairs": '__asm__("vpdpwssd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c;',
    },
    gcc_spellings={name: text for name, text in _V4.gcc_spellings.items() if "dot" not in name},
)

TARGETS = (_VNNI, _V4, _AVX2, _SSE2)
