"""What the machine that runs this process offers."""

import os
import platform
from functools import cache
from importlib import import_module

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


def architecture() -> str:
    machine = platform.machine().lower()
    return _ARCHITECTURES.get(machine, machine)


def system() -> str:
    return platform.system().lower()


@cache
def features() -> frozenset[str]:
    """Instruction sets that both the CPU and the operating system support, by NumPy's names."""
    found = import_module("numpy._core._multiarray_umath").__cpu_features__
    return frozenset(name for name, present in found.items() if present)


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
