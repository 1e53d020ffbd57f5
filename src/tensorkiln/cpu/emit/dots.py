"""The inner loops of int8 convolutions on Arm's microcontrollers: assembly, with a twin in C.

Each multiplies one or two patches by pairs of filters, until `sums` reaches `end`. They need
nearly every register, which no C compiler grants at every level of optimisation.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tensorkiln.emit.text import indent, template

SUMS_IN_A_ROW = 32
"""The second patch's sums lie so many after the first's."""
_MOST_UNROLLED = 9


@dataclass(frozen=True)
class _Form:
    """r0 points to the patch, r1 to the weights, r2 to the sums and r3 to their end."""

    condition: str
    step: int
    """The elements of a patch that one step takes."""
    pixels: int
    data: str
    element: str
    multiply: Callable[[bool], list[str]]
    """One step, given whether it is the first."""
    finish: tuple[str, ...]
    """Stores the sums, and compares the next place with the end."""
    advance: int
    """The bytes by which a step moves on in the patch."""


def _dual(total: str, data: str, is_first: bool) -> str:
    return f"smuad {total}, {data}, r12" if is_first else f"smlad {total}, {data}, r12, {total}"


def _on_words(halves: list[list[str]], is_first: bool) -> list[str]:
    """`halves` has the registers with the even bytes of each patch, then those with the odd."""
    lines = ["ldrd r10, r11, [r1], #8"]
    for channel, weights in enumerate(("r10", "r11")):
        for is_odd, registers in enumerate(halves):
            lines.append(f"sxtb16 r12, {weights}{', ror #8' * is_odd}")
            for pixel, data in enumerate(registers):
                lines.append(_dual(f"r{2 + 2 * pixel + channel}", data, is_first and not is_odd))
    return lines


def _on_widened(is_first: bool) -> list[str]:
    return ["ldmia r0!, {r6-r9}", *_on_words([["r6", "r8"], ["r7", "r9"]], is_first)]


def _on_bytes(is_first: bool) -> list[str]:
    widening = ["ldr r7, [r0], #4", "sxtb16 r6, r7", "sxtb16 r7, r7, ror #8"]
    return [*widening, *_on_words([["r6"], ["r7"]], is_first)]


def _on_vectors(pixels: int) -> Callable[[bool], list[str]]:
    """The second patch is at r5."""

    def multiply(is_first: bool) -> list[str]:
        dot = "vmladav" if is_first else "vmladava"
        lines = [f"vldrb.8 q{at}, [{x}], #16" for at, x in enumerate(("r0", "r5")[:pixels])]
        for channel in range(2):
            lines.append(f"vldrb.8 q{2 + channel}, [r1], #16")
            lines += [
                f"{dot}.s8 r{4 + 4 * at + 2 * channel}, q{at}, q{2 + channel}"
                for at in range(pixels)
            ]
        return lines

    return multiply


_SECOND = f"#{4 * SUMS_IN_A_ROW}"
_FROM_STACK = ("strd r2, r3, [r6], #8", "str r6, [sp]", "cmp r6, r7")
_IN_PLACE = ("strd r4, r6, [r2], #8", "cmp r2, r3")
_BYTES = "const int8_t *x"

_FORMS = {
    "dot_words": _Form(
        "TK_HAS_DSP",
        4,
        1,
        _BYTES,
        "x[at * 4 + i]",
        _on_bytes,
        ("ldrd r6, r7, [sp]", *_FROM_STACK),
        4,
    ),
    "dot_two_widened": _Form(
        "TK_HAS_DSP",
        4,
        2,
        "const int16_t *x",
        "x[at * 8 + pixel * 4 + i % 2 * 2 + i / 2]",
        _on_widened,
        ("ldrd r6, r7, [sp]", f"strd r4, r5, [r6, {_SECOND}]", *_FROM_STACK),
        16,
    ),
    "dot_vectors": _Form(
        "TK_HAS_HELIUM", 16, 1, _BYTES, "x[at * 16 + i]", _on_vectors(1), _IN_PLACE, 16
    ),
    "dot_two_vectors": _Form(
        "TK_HAS_HELIUM",
        16,
        2,
        _BYTES,
        "(pixel ? second : x)[at * 16 + i]",
        _on_vectors(2),
        (f"strd r8, r10, [r2, {_SECOND}]", *_IN_PLACE),
        16,
    ),
}


def is_dot(function: str) -> bool:
    """Its name is a form and a number of steps."""
    return function.rpartition("_")[0] in _FORMS


def dot_function(function: str) -> str:
    kind, _, steps = function.rpartition("_")
    form = _FORMS[kind]
    parameters = [form.data, "const int8_t *w", "int32_t *sums", "int32_t *end"]
    parameters += ["const int8_t *second"] * (has_second := "second" in form.element)
    lines = _assembly(form, int(steps), has_second)
    return template(
        "cpu.emit",
        "dots.c.in",
        name=f"tk_{function}",
        parameters=", ".join(parameters),
        in_registers=", ".join(f"{each} TK_IN_REGISTER" for each in parameters),
        assembly="\n".join(indent(indent(f'"{line}\\n"' for line in lines))),
        steps=steps,
        stride=SUMS_IN_A_ROW,
        **{name: vars(form)[name] for name in ("condition", "step", "pixels", "element")},
    )


def _assembly(form: _Form, steps: int, has_second: bool) -> list[str]:
    trips = (steps - 1) // _MOST_UNROLLED
    copies = (steps - 1) // (trips + 1)
    lines = ["push {r2-r11, lr}", *["ldr r5, [sp, #44]"] * has_second, "1:", *form.multiply(True)]
    lines += _repeated(form, steps - 1 - copies * trips if trips > 1 else steps - 1)
    if trips > 1:
        lines += [*_constant("lr", trips), "2:", *_repeated(form, copies), "subs lr, #1", "bne 2b"]
    passed = steps * form.advance
    for patch in ("r0", "r5")[: 1 + has_second]:
        is_small = passed < 4096
        lines += [] if is_small else _constant("r12", passed)
        lines.append(f"sub {patch}, {patch}, {f'#{passed}' if is_small else 'r12'}")
    return [*lines, *form.finish, "blo 1b", "pop {r2-r11, pc}"]


def _repeated(form: _Form, copies: int) -> list[str]:
    return [f".rept {copies}", *form.multiply(False), ".endr"] if copies else []


def _constant(register: str, number: int) -> list[str]:
    upper = [f"movt {register}, #{number >> 16}"] if number >> 16 else []
    return [f"movw {register}, #{number & 0xFFFF}", *upper]
