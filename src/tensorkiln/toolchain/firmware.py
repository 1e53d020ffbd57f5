"""Builds firmware: for its chip to see how much of that it takes, and for the host to try it."""

import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tensorkiln.errors import StorageError, storage
from tensorkiln.targets import TARGETS, Target
from tensorkiln.toolchain.compiler import find_compiler

FLAGS = ("-std=c99", "-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-ffunction-sections")


def measure(target: Target, name: str, files: Mapping[str, str]) -> dict[str, int]:
    """Flash counts the library functions that it needs. Empty without the chip's GCC."""
    chip = target.firmware
    if not (chip and shutil.which(f"{chip.prefix}gcc") and shutil.which(f"{chip.prefix}size")):
        return {}
    gcc = [f"{chip.prefix}gcc", *chip.flags, f"--specs={chip.specs}"]
    roomy = "--defsym=__flash_size=0x10000000"  # picolibc assumes 64 kB
    link = ["-nostartfiles", f"-Wl,--gc-sections,-e,{name}_run,-u,{name}_init,{roomy}"]
    commands = (
        [*gcc, *FLAGS, *link, f"{name}.c", "-lm", "-o", "model.elf"],
        [*gcc, "-fno-common", "-c", "tk-probe.c", "-o", "probe.o"],
        [f"{chip.prefix}size", "model.elf", "probe.o"],
    )
    probe = f'#include "{name}.h"\n{name}_context tk_probe;\n'
    with storage("build in a temporary folder"), tempfile.TemporaryDirectory() as folder:
        for file, source in {**files, "tk-probe.c": probe}.items():
            Path(folder, file).write_text(source)
        done = [
            subprocess.run(each, cwd=folder, capture_output=True, text=True) for each in commands
        ]
    if any(each.returncode for each in done):
        return {}
    (text, data, _), (_, _, context) = (
        map(int, line.split()[:3]) for line in done[-1].stdout.splitlines()[1:]
    )
    return {"flash_bytes": text + data, "context_bytes": context}


def host_library(target: str, name: str, files: Mapping[str, bytes]) -> bytes:
    if not (target in TARGETS and TARGETS[target].firmware):
        raise StorageError("this model is only C source. Compile it with library='shared'.")
    sources = {file: files.get(file, b"") for file in (f"{name}.c", f"{name}.h")}
    for file in (file for file, text in sources.items() if not text):
        raise StorageError(f"{file} is missing, or has been edited. Compile the model again.")
    return find_compiler(TARGETS[target]).shared_library(name, sources, [])
