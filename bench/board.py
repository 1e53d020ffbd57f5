"""Runs a model's firmware on QEMU's Cortex-M4 board, in exactly the workspace that it states."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tensorkiln
from tensorkiln.toolchain import firmware

EXAMPLE = Path(__file__).parents[1] / "examples" / "firmware"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
QEMU = ["qemu-system-arm", "-M", "mps2-an386", "-nographic", "-semihosting", "-icount", "shift=0"]

_INSTRUCTIONS_PER_TICK = 40
"""QEMU takes a nanosecond for each, and the board's timer runs at 25 MHz."""


@dataclass(frozen=True)
class Outcome:
    outputs: list[np.ndarray]
    stack_bytes: int
    instructions: int


def link(folder: Path, *sources: object, cpu: str = "cortex-m4") -> None:
    """Makes firmware.elf."""
    flags = [f"-mcpu={cpu}", "-mthumb", *firmware.FLAGS, *STRICT, "-I.", "--specs=rdimon.specs"]
    files = [EXAMPLE / "startup.c", *sources, "-T", EXAMPLE / "board.ld", "-lm"]
    subprocess.run(
        ["arm-none-eabi-gcc", *flags, *files, "-o", "firmware.elf"], cwd=folder, check=True
    )


def emulate(folder: Path) -> str:
    command = [*QEMU, "-kernel", "firmware.elf"]
    return subprocess.check_output(
        command, cwd=folder, stdin=subprocess.DEVNULL, text=True, timeout=120
    )


def run_on_board(model: tensorkiln.Model, inputs: list[np.ndarray], folder: Path) -> Outcome:
    """The model must be named "model", and have its inputs and outputs in the workspace."""
    model.save(folder)
    (folder / "inputs").write_bytes(b"".join(array.tobytes() for array in inputs))
    macros = [line.split() for line in (folder / "model.h").read_text().splitlines()]
    slots = [
        words[1].removesuffix("_OFFSET")
        for words in macros
        if len(words) > 1 and words[1].endswith("_OFFSET")
    ]
    defines = [
        f"-D{side}S="
        + ",".join(f"{x}_OFFSET,{x}_BYTES" for x in slots if x.startswith(f"MODEL_{side}"))
        for side in ("INPUT", "OUTPUT")
    ]
    link(folder, *defines, Path(__file__).with_name("board.c"), "model.c")
    stack, ticks = map(int, emulate(folder).split())
    with (folder / "outputs").open("rb") as file:
        outputs = [
            np.fromfile(file, x.dtype, np.prod(x.shape, dtype=int)).reshape(x.shape)
            for x in model.outputs
        ]
    return Outcome(outputs, stack, ticks * _INSTRUCTIONS_PER_TICK)
