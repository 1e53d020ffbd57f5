"""Runs firmware on QEMU's boards, in exactly the workspace that it states."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tensorkiln
from tensorkiln.targets import TARGETS
from tensorkiln.toolchain import firmware

HERE = Path(__file__).parent
EXAMPLE = HERE.parent / "examples" / "firmware"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


@dataclass(frozen=True)
class Board:
    emulator: list[str]
    linking: list[object]
    instructions_per_tick: float
    """QEMU takes a nanosecond for each, so this follows from the board's clock."""


def _arm(machine: str, script: Path, megahertz: int) -> Board:
    linking = ["--specs=rdimon.specs", EXAMPLE / "startup.c", "-T", script]
    return Board(["qemu-system-arm", "-M", machine], linking, 1000 / megahertz)


_AN386 = _arm("mps2-an386", EXAMPLE / "board.ld", 25)
_AN547 = _arm("mps3-an547", HERE / "an547.ld", 32)
_MEMORY = "__flash=0x80000000 __flash_size=0x1000000 __ram=0x81000000 __ram_size=0x1000000"
_VIRT = Board(
    ["qemu-system-riscv32", "-M", "virt", "-bios", "none"],
    [
        *("--specs=picolibc.specs", "--oslib=semihost", "--crt0=semihost"),
        *(f"-Wl,--defsym={each}" for each in (*_MEMORY.split(), "__stack_size=0x10000")),
    ],
    1,
)
BOARDS = {"cortex-m55": _AN547, "cortex-m85": _AN547, "riscv32": _VIRT}
"""The M4's board runs the code of the other targets. QEMU has no M85."""


@dataclass(frozen=True)
class Outcome:
    outputs: list[np.ndarray]
    stack_bytes: int
    instructions: int


def gcc_for(target: str) -> list[str]:
    chip = TARGETS[target].firmware
    return [f"{chip.prefix}gcc", *chip.flags]


def clang_for(target: str) -> list[str]:
    """With the headers of GCC's C library."""
    library = subprocess.check_output(["arm-none-eabi-gcc", "-print-file-name=libc.a"], text=True)
    system = f"--sysroot={Path(library.strip()).resolve().parents[1]}"
    return ["clang", "--target=arm-none-eabi", "-fshort-enums", system, *gcc_for(target)[1:]]


def run_on_board(
    model: tensorkiln.Model, inputs: list[np.ndarray], folder: Path, compiler: Sequence[str] = ()
) -> Outcome:
    """The model must be named "model", and have its inputs and outputs in the workspace.

    `compiler` is the command for its source, with flags.
    """
    model.save(folder)
    chip = TARGETS[model.target].firmware
    usual = [*gcc_for(model.target), f"--specs={chip.specs}", *firmware.FLAGS]
    subprocess.run([*(compiler or usual), *STRICT, "-c", "model.c"], cwd=folder, check=True)
    return run_objects(model, inputs, folder, ["model.o"])


def run_objects(
    model: tensorkiln.Model, inputs: list[np.ndarray], folder: Path, objects: Sequence[object]
) -> Outcome:
    """They stand for the model, whose header is in the folder."""
    board = BOARDS.get(model.target, _AN386)
    (folder / "inputs").write_bytes(b"".join(array.tobytes() for array in inputs))
    harness = ["-O2", *STRICT, "-I.", *places(folder), HERE / "board.c"]
    link = [*harness, *objects, *board.linking, "-lm", "-Wl,-z,noexecstack", "-o", "firmware.elf"]
    subprocess.run([*gcc_for(model.target), *link], cwd=folder, check=True)
    emulator = [*board.emulator, "-nographic", "-semihosting", "-icount", "shift=0"]
    subprocess.run(
        [*emulator, "-kernel", "firmware.elf"],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        check=True,
        timeout=120,
    )
    with (folder / "outputs").open("rb") as file:
        stack, ticks = np.fromfile(file, np.uint32, 2).tolist()
        outputs = [
            np.fromfile(file, x.dtype, np.prod(x.shape, dtype=int)).reshape(x.shape)
            for x in model.outputs
        ]
    return Outcome(outputs, stack, round(ticks * board.instructions_per_tick))


def places(folder: Path) -> list[str]:
    macros = [line.split() for line in (folder / "model.h").read_text().splitlines()]
    slots = [
        words[1].removesuffix("_OFFSET")
        for words in macros
        if len(words) > 1 and words[1].endswith("_OFFSET")
    ]
    return [
        f"-D{side}S="
        + ",".join(f"{x}_OFFSET,{x}_BYTES" for x in slots if x.startswith(f"MODEL_{side}"))
        for side in ("INPUT", "OUTPUT")
    ]
