"""The Arm targets, best first."""

from dataclasses import replace

from tensorkiln.targets.products import (
    BFLOAT16_PAIRS,
    BYTES,
    HALVES,
    PAIRS,
    SIGNED_BYTES,
    MatrixUnit,
)
from tensorkiln.targets.target import Target

_ON_FLOATS = {
    "sqrt": "vsqrtq_f{}(a)",
    "fma": "vfmaq_f{}(c, a, b)",
    "add_product": "vfmaq_f{}(c, a, b)",
    "round": "vrndnq_f{}(a)",
    "floor": "vrndmq_f{}(a)",
    "ceil": "vrndpq_f{}(a)",
}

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
        "to_float16": "(int32x4_t)vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32(a)))",
        "int_from_float16": "vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32(a)))",
        **{name: text.format(32) for name, text in _ON_FLOATS.items()},
        **{f"float64_{name}": text.format(64) for name, text in _ON_FLOATS.items()},
        "any": "vmaxvq_u32((uint32x4_t)a) != 0",
        "int_max": "vmaxq_s32(a, b)",
        "int_min": "vminq_s32(a, b)",
        "int_mul_high": "vqrdmulhq_s32(a, b)",
        "int_mul_upper": "vuzp2q_s32((int32x4_t)vmull_s32(vget_low_s32(a), vget_low_s32(b)), "
        "(int32x4_t)vmull_high_s32(a, b))",
        "int_dot_pairs": "const int16x8_t x = (int16x8_t)a, y = (int16x8_t)b; return c + "
        "vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));",
    },
)


def _in_place(instruction: str, lanes: str) -> str:
    operands = f'%0.4s, %1.{lanes}, %2.{lanes}" : "+w"(c) : "w"(a), "w"(b)'
    return f'__asm__("{instruction} {operands}); return c;'


_DOT_PRODUCT = _NEON.extended(
    "aarch64-dotprod",
    {"ASIMDDP"},
    (SIGNED_BYTES,),
    {"int_dot_signed_bytes": _in_place("sdot", "16b")},
)
_ON_BYTES = MatrixUnit(
    rows=2,
    columns=4,
    steps=2,
    tile=(6, 2),
    gain=3,
    products=(BYTES, SIGNED_BYTES),
    macros="mmla.h",
)
_I8MM = _DOT_PRODUCT.extended("aarch64-i8mm", {"I8MM"}, matrix_unit=_ON_BYTES)
_BF16 = _I8MM.extended(
    "aarch64-bf16",
    {"BF16"},
    (BFLOAT16_PAIRS,),
    {
        "dot_bfloat16": _in_place("bfdot", "8h"),
        "upper_half": "int16x4_t r; "
        '__asm__("bfcvtn %0.4h, %1.4s" : "=w"(r) : "w"(a)); return vmovl_s16(r);',
    },
    replace(_ON_BYTES, products=(*_ON_BYTES.products, BFLOAT16_PAIRS)),
)

TARGETS = (_BF16, _I8MM, _DOT_PRODUCT, _NEON)
