"""A target is data. Kernels ask it about lanes and registers, never about its name."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorkiln import host
from tensorkiln.dtypes import FLOAT32, DType
from tensorkiln.errors import OptionError


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str | None = None
    """`None` where the code is plain C that builds for any."""
    vector_bytes: int = 0
    registers: int = 16
    tile_vectors: int = 2
    """The most vectors in a row of the register tile."""
    cache_bytes: int = 256 << 10
    """The second-level cache that one core can count on."""
    line_bytes: int = 64
    has_fma: bool = False
    has_threads: bool = True
    features: tuple[str, ...] = ()
    """What a CPU needs in order to run the code, as `host.features` names it."""
    flags: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    gcc_spellings: Mapping[str, str] = field(default_factory=dict)
    """Instructions that GCC, unlike Clang, does not find from portable vector code."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """Instructions that neither finds. See `emit.vectors` for the parameters' names."""

    def lanes(self, dtype: DType) -> int:
        return max(self.vector_bytes // dtype.itemsize, 1) if dtype == FLOAT32 else 1

    def panel_width(self, dtype: DType, columns: object) -> int:
        """The columns of a register tile: as many as fit, unless too many would be padding."""
        widths = [vectors * self.lanes(dtype) for vectors in range(self.tile_vectors, 0, -1)]
        if not isinstance(columns, int):
            return widths[0]
        wide_enough = widths[:-1] if columns > widths[-1] else widths[-1:]
        return min(wide_enough, key=lambda width: max(-columns % width, columns // 32))


_V3 = ("AVX", "AVX2", "FMA3", "F16C")
_V3_FLAGS = ("-mavx2", "-mfma", "-mf16c")

# Left to choose the form of the instruction, GCC moves the sums of a tile around and spills some.
_FMA_IN_PLACE = '__asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b)); return c;'

_TARGETS = (
    Target(
        "x86-64-v4",
        "x86_64",
        vector_bytes=64,
        registers=32,
        tile_vectors=4,
        cache_bytes=1 << 20,
        has_fma=True,
        features=(*_V3, "AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL"),
        flags=(*_V3_FLAGS, *(f"-mavx512{part}" for part in ("f", "bw", "cd", "dq", "vl"))),
        gcc_spellings={
            "fma": "__builtin_ia32_vfmaddps512_mask(a, b, c, 0xffff, 4)",
            "add_product": _FMA_IN_PLACE,
            "sqrt": "__builtin_ia32_sqrtps512_mask(a, a, 0xffff, 4)",
            "greater_of": "__builtin_ia32_maxps512_mask(a, b, a, 0xffff, 4)",
            "lesser_of": "__builtin_ia32_minps512_mask(a, b, a, 0xffff, 4)",
        },
        spellings={
            "load_first": "__builtin_ia32_loadups512_mask(from, (f32x16){0}, (1 << count) - 1)",
            "store_first": "__builtin_ia32_storeups512_mask(to, a, (1 << count) - 1)",
        },
    ),
    Target(
        "x86-64-v3",
        "x86_64",
        vector_bytes=32,
        tile_vectors=3,
        cache_bytes=512 << 10,
        has_fma=True,
        features=_V3,
        flags=_V3_FLAGS,
        gcc_spellings={
            "fma": "__builtin_ia32_vfmaddps256(a, b, c)",
            "add_product": _FMA_IN_PLACE,
            "sqrt": "__builtin_ia32_sqrtps256(a)",
            "greater_of": "__builtin_ia32_maxps256(a, b)",
            "lesser_of": "__builtin_ia32_minps256(a, b)",
        },
        spellings={
            "load_first": "__builtin_ia32_maskloadps256((const void *)from, TK_FIRST(count))",
            "store_first": "__builtin_ia32_maskstoreps256((void *)to, TK_FIRST(count), a)",
        },
    ),
    Target(
        "x86-64",
        "x86_64",
        vector_bytes=16,
        gcc_spellings={
            "sqrt": "__builtin_ia32_sqrtps(a)",
            "greater_of": "__builtin_ia32_maxps(a, b)",
            "lesser_of": "__builtin_ia32_minps(a, b)",
        },
    ),
    Target(
        "aarch64",
        "aarch64",
        vector_bytes=16,
        registers=32,
        tile_vectors=4,
        cache_bytes=512 << 10,
        has_fma=True,
        headers=("arm_neon.h",),
        spellings={
            "sqrt": "vsqrtq_f32(a)",
            "fma": "vfmaq_f32(c, a, b)",
            "add_product": "vfmaq_f32(c, a, b)",
        },
    ),
    Target("generic", has_threads=False),
)

TARGETS = {target.name: target for target in _TARGETS}
"""For each architecture, the best comes first."""


def find_target(name: str) -> Target:
    if name == "native":
        return next(target for target in _TARGETS if runs_here(target))
    if not isinstance(name, str) or name not in TARGETS:
        raise OptionError(
            f"there is no target {name!r}. Choose from: native, {', '.join(TARGETS)}."
        )
    return TARGETS[name]


def runs_here(target: Target) -> bool:
    same_family = target.architecture in (None, host.architecture())
    return same_family and host.features().issuperset(target.features)
