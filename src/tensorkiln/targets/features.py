"""What a CPU may have beyond its architecture's minimum, and the C that finds out."""

from collections.abc import Set
from itertools import groupby
from typing import NamedTuple


class _X86(NamedTuple):
    leaf: tuple[int, int]
    register: int
    bit: int
    """Where CPUID reports it. The registers count from eax to edx."""
    saved: int
    """The bits of XCR0 for the registers that the operating system has to save."""
    option: str | None = None
    """The compilers' name for it. None is needed where all its instructions are in assembly."""


class _Arm(NamedTuple):
    entry: int
    bit: int
    """Where `getauxval` reports it."""
    option: str
    on_macos: str


_YMM, _ZMM, _TMM = 0x6, 0xE6, 0x60000
_X86_FEATURES = {
    "AVX": _X86((1, 0), 2, 28, _YMM, "avx"),
    "FMA3": _X86((1, 0), 2, 12, _YMM, "fma"),
    "F16C": _X86((1, 0), 2, 29, _YMM, "f16c"),
    "AVX2": _X86((7, 0), 1, 5, _YMM, "avx2"),
    "AVX512F": _X86((7, 0), 1, 16, _ZMM, "avx512f"),
    "AVX512BW": _X86((7, 0), 1, 30, _ZMM, "avx512bw"),
    "AVX512CD": _X86((7, 0), 1, 28, _ZMM, "avx512cd"),
    "AVX512DQ": _X86((7, 0), 1, 17, _ZMM, "avx512dq"),
    "AVX512VL": _X86((7, 0), 1, 31, _ZMM, "avx512vl"),
    "AVX512VNNI": _X86((7, 0), 2, 11, _ZMM),
    "AMX_BF16": _X86((7, 0), 3, 22, _TMM),
    "AMX_INT8": _X86((7, 0), 3, 25, _TMM),
    "AVX_VNNI": _X86((7, 1), 0, 4, _YMM),
    "AVX512_BF16": _X86((7, 1), 0, 5, _ZMM),
}
_ARM_FEATURES = {
    "ASIMDDP": _Arm(16, 20, "dotprod", "DotProd"),
    "I8MM": _Arm(26, 13, "i8mm", "I8MM"),
    "BF16": _Arm(26, 14, "bf16", "BF16"),
}
_CPUID = '__asm__("cpuid" : "=a"(r[0]), "=b"(r[1]), "=c"(r[2]), "=d"(r[3]) : "a"({}), "c"({}));'
_ON_ARM = """\
#if defined(__linux__)
extern unsigned long getauxval(unsigned long);
return {on_linux};
#elif defined(__APPLE__)
extern int sysctlbyname(const char *, void *, size_t *, void *, size_t);
int has = 0;
size_t size = sizeof has;
return {on_macos};
#else
return {elsewhere};
#endif"""


def compiler_options(features: Set[str]) -> tuple[str, str]:
    """For Clang's attribute `target`, and for GCC's pragma."""
    if arm := [x.option for name, x in _ARM_FEATURES.items() if name in features]:
        return ",".join(arm), "+".join(["arch=armv8.2-a", *arm])
    x86 = ",".join(x.option for name, x in _X86_FEATURES.items() if name in features and x.option)
    return x86, x86


def cpu_test(features: Set[str]) -> str:
    """The body of a function that tells whether the CPU has them all."""
    if arm := [x for name, x in _ARM_FEATURES.items() if name in features]:
        asked = 'sysctlbyname("hw.optional.arm.FEAT_{}", &has, &size, NULL, 0)'
        return _ON_ARM.format(
            on_linux=" && ".join(f"getauxval({x.entry}) >> {x.bit} & 1" for x in arm),
            on_macos=" && ".join(f"!{asked.format(x.on_macos)} && has" for x in arm),
            elsewhere=int(features == {"ASIMDDP"}),
        )
    x86 = [x for name, x in _X86_FEATURES.items() if name in features]
    return _on_x86(x86) if x86 else "return 1;"


def _on_x86(features: list[_X86]) -> str:
    """Each has AVX, and where that is there, so are the later leaves."""
    lines, saved = ["uint32_t r[4];"], 0
    for leaf, together in groupby(features, lambda x: x.leaf):
        bits = ["r[2] >> 27"] if leaf == (1, 0) else []  # Whether XCR0 can be read.
        for each in together:
            bits.append(f"r[{each.register}] >> {each.bit}")
            saved |= each.saved
        lines += [_CPUID.format(*leaf), f"if (!({' & '.join(bits)} & 1)) return 0;"]
    lines.append('__asm__ volatile("xgetbv" : "=a"(r[0]), "=d"(r[3]) : "c"(0));')
    return "\n".join([*lines, f"return !(~r[0] & {saved:#x});"])
