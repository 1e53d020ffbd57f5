"""The targets that get firmware."""

from dataclasses import replace

from tensorkiln.targets.target import Firmware, Target

_ARM = Firmware("arm-none-eabi-", "nano.specs", ())
_RISCV = Firmware("riscv64-unknown-elf-", "picolibc.specs", ("-march=rv32imc", "-mabi=ilp32"))

_A, _B = "(int32x4_t)a", "(int32x4_t)b"
_PAIRS = "(int16x8_t)a, (int16x8_t)b"
_NARROW = {"int8": ("b", "s"), "uint8": ("b", "u"), "int16": ("h", "s"), "uint16": ("h", "u")}


def _helium_spellings() -> dict[str, str]:
    spellings = {
        "int_max": f"(i32x4)vmaxq_s32({_A}, {_B})",
        "int_min": f"(i32x4)vminq_s32({_A}, {_B})",
        "int_mul_upper": f"(i32x4)vmulhq_s32({_A}, {_B})",
        "int_mul_high": f"(i32x4)vqrdmulhq_s32({_A}, {_B})",
        "int_shift_rounding": f"(i32x4)vrshlq_s32(vqaddq_s32({_A}, (int32x4_t)((a & -b) >> 31)), "
        f"-{_B})",
        "int_add_low_product": f"c + (i32x4)vmullbq_int_s16({_PAIRS})",
        "int_add_high_product": f"c + (i32x4)vmulltq_int_s16({_PAIRS})",
        "load_int8": "(i32x4)vldrbq_s16(from)",
    }
    for dtype, (size, sign) in _NARROW.items():
        load, store, kind = f"vldr{size}q", f"vstr{size}q", f"{sign}32"
        vector = f"({'u' * (sign == 'u')}int32x4_t)a"
        spellings[f"load_first_{dtype}"] = (
            f"(i32x4)(count == 4 ? {load}_{kind}(from) : {load}_z_{kind}(from, vctp32q(count)))"
        )
        spellings[f"store_first_{dtype}"] = (
            f"if (count == 4) {store}_{kind}(to, {vector}); "
            f"else {store}_p_{kind}(to, {vector}, vctp32q(count));"
        )
    return spellings


def _cortex(name: str, *flags: str, has_dsp: bool = True) -> Target:
    firmware = replace(_ARM, flags=(*(flags or [f"-mcpu={name}"]), "-mthumb"))
    return Target(name, registers=13, has_threads=False, has_dsp=has_dsp, firmware=firmware)


def _with_helium(name: str, core: str) -> Target:
    """A compiler offers Helium only with the floating-point registers."""
    return replace(
        _cortex(name, core, "-mfloat-abi=hard"),
        integer_vector_bytes=16,
        optional_spellings=_helium_spellings(),
        condition="TK_HAS_HELIUM",
    )


TARGETS = (
    _cortex("cortex-m0", has_dsp=False),
    _cortex("cortex-m3", has_dsp=False),
    _cortex("cortex-m4"),
    _cortex("cortex-m7"),
    _cortex("cortex-m33"),
    _with_helium("cortex-m55", "-mcpu=cortex-m55"),
    _with_helium("cortex-m85", "-march=armv8.1-m.main+mve.fp+fp.dp"),
    Target("riscv32", registers=27, has_threads=False, firmware=_RISCV),
)
