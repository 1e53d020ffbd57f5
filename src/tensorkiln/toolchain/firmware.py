"""Links a model for its microcontroller, to see how much of the chip it takes."""

import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tensorkiln.errors import storage
from tensorkiln.targets import Target

PREFIX = "arm-none-eabi-"
FLAGS = ("-std=c99", "-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-ffunction-sections")


def measure(target: Target, name: str, files: Mapping[str, str]) -> dict[str, int]:
    """Flash counts the library functions that it needs. Empty without Arm's GCC and newlib."""
    if not (
        target.firmware_flags and shutil.which(f"{PREFIX}gcc") and shutil.which(f"{PREFIX}size")
    ):
        return {}
    probe = f'#include "{name}.h"\n{name}_context tk_probe;\n'
    link = [
        "-nostartfiles",
        "--specs=nano.specs",
        f"-Wl,--gc-sections,-e,{name}_run,-u,{name}_init",
    ]
    commands = (
        [
            f"{PREFIX}gcc",
            *target.firmware_flags,
            *FLAGS,
            *link,
            f"{name}.c",
            "-lm",
            "-o",
            "model.elf",
        ],
        [
            f"{PREFIX}gcc",
            *target.firmware_flags,
            "-fno-common",
            "-c",
            "tk-probe.c",
            "-o",
            "probe.o",
        ],
        [f"{PREFIX}size", "model.elf", "probe.o"],
    )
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
