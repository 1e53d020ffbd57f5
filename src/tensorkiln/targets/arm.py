"""The Arm targets, best first."""

from dataclasses import replace

from tensorkiln.base.dtypes import INT8, INT32
from tensorkiln.targets.products import HALVES, PAIRS, MultiplyAdd
from tensorkiln.targets.target import Target

_NEON = Target(
    "aarch64",
    "aarch64",
    vector_bytes=16,
    registers=32,
    tile_vectors=4,
    cache_bytes=512 << 10,
    has_fma=True,
    headers=("arm_neon.h",),
    products=(PAIRS, *HALVES),
    spellings={
        "load_float16": "vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)))",
        "load_bfloat16": "vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16))",
        "sqrt": "vsqrtq_f32(a)",
        "fma": "vfmaq_f32(c, a, b)",
        "add_product": "vfmaq_f32(c, a, b)",
        "int_max": "vmaxq_s32(a, b)",
        "int_min": "vminq_s32(a, b)",
        "int_mul_high": "vqrdmulhq_s32(a, b)",
        "int_mul_upper": "vuzp2q_s32((int32x4_t)vmull_s32(vget_low_s32(a), vget_low_s32(b)), "
        "(int32x4_t)vmull_high_s32(a, b))",
        "int_dot_pairs": "const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b; return c + "
        "vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));",
    },
)

_DOT_PRODUCT = replace(
    _NEON,
    name="aarch64-dotprod",
    features=("ASIMDDP",),
    flags=("-march=armv8.2-a+dotprod",),
    cpu_test="#ifdef __linux__\nextern unsigned long getauxval(unsigned long);\n"
    "return getauxval(16) >> 20 & 1; /* AT_HWCAP, HWCAP_ASIMDDP */\n#else\nreturn 1;\n#endif",
    products=(MultiplyAdd("dot_bytes", INT8, INT8, INT32, depth=4), *_NEON.products),
    spellings={**_NEON.spellings, "int_dot_bytes": "vdotq_s32(c, (int8x16_t)a, (int8x16_t)b)"},
)

MICROCONTROLLERS = tuple(
    Target(
        name,
        registers=13,
        has_threads=False,
        has_dsp=has_dsp,
        firmware_flags=(f"-mcpu={name}", "-mthumb"),
    )
    for name, has_dsp in {
        "cortex-m0": False,
        "cortex-m3": False,
        "cortex-m4": True,
        "cortex-m7": True,
        "cortex-m33": True,
    }.items()
)

TARGETS = (_DOT_PRODUCT, _NEON)
