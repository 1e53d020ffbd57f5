"""What the machine that runs this process offers."""

import os
import platform
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


def architecture() -> str:
    machine = platform.machine().lower()
    return _ARCHITECTURES.get(machine, machine)


def system() -> str:
    return platform.system().lower().replace("darwin", "macos")


@cache
def features() -> frozenset[str]:
    """Instruction sets that both the CPU and the operating system support, by NumPy's names."""
    found = import_module("numpy._core._multiarray_umath").__cpu_features__
    return frozenset(name for name, present in found.items() if present)


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or architecture()
