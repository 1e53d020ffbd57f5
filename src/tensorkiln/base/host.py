"""What the machine that runs this process offers."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_LATEST = {"AVX_VNNI", "AVX512_BF16", "AMX_BF16", "AMX_INT8", "I8MM", "BF16"}
_ARCH_PRCTL, _GET_OFFERED_REGISTERS, _TILE_DATA = 158, 0x1021, 18
_ENVIRONMENT_BYTES = 256
"""Room for any system's `fenv_t`."""


def architecture() -> str:
    machine = platform.machine().lower()
    return _ARCHITECTURES.get(machine, machine)


def system() -> str:
    return platform.system().lower().replace("darwin", "macos")


@cache
def features() -> frozenset[str]:
    """Instruction sets that both the CPU and the operating system support.

    They go by NumPy's names, and the latest, which NumPy does not look for, by Linux's.
    """
    found = import_module("numpy._core._multiarray_umath").__cpu_features__
    latest = {"linux": _latest_on_linux, "macos": _latest_on_macos}.get(system(), set)()
    return frozenset({name for name, present in found.items() if present} | latest)


def _latest_on_linux() -> set[str]:
    """A sandbox may list AMX although it cannot save those registers."""
    flags = set((_cpu_info("flags") or _cpu_info("Features")).upper().split()) & _LATEST
    if "AMX_INT8" in flags:
        offered = ctypes.c_uint64()
        ctypes.CDLL(None).syscall(_ARCH_PRCTL, _GET_OFFERED_REGISTERS, ctypes.byref(offered))
        flags -= set() if offered.value >> _TILE_DATA & 1 else {"AMX_INT8", "AMX_BF16"}
    return flags


def _latest_on_macos() -> set[str]:
    def has(name: str) -> bool:
        answer, size = ctypes.c_int(), ctypes.c_size_t(4)
        key = f"hw.optional.arm.FEAT_{name}".encode()
        ctypes.CDLL(None).sysctlbyname(key, ctypes.byref(answer), ctypes.byref(size), None, 0)
        return bool(answer)

    return set(filter(has, _LATEST))


def _cpu_info(field: str) -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((x.partition(":")[2].strip() for x in lines if x.startswith(field)), "")
    return ""


def usable_cpus() -> int:
    """Those that this process may run on, or as many as its container's quota keeps busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(min([allowed or 1, *cpu_quotas(Path("/"))]), 1)


def cpu_quotas(root: Path) -> Iterator[int]:
    """In whole CPUs, for this process's control group and those above it, in either version."""
    for group in _control_groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                words = (word for name in names for word in (group / name).read_text().split())
                quota, period = map(int, words)
                if quota > 0:
                    yield quota // period


def _control_groups(root: Path) -> Iterator[Path]:
    """A container often has its own group mounted as the top, whatever path the process is told."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                top = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
                own = Path(path.lstrip("/"))
                yield from (top / each for each in (own, *own.parents))


@contextmanager
def default_arithmetic() -> Iterator[None]:
    """Puts this thread in the standard floating-point mode, so that constants fold alike.

    The C library's functions are found through NumPy, which links to them on every system.
    """
    if system() not in ("linux", "macos"):
        yield
        return
    libm = ctypes.CDLL(import_module("numpy._core._multiarray_umath").__file__)
    theirs = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    libm.fegetenv(theirs)
    libm.fesetenv(ctypes.c_void_p(-1) if system() == "linux" else libm["_FE_DFL_ENV"])
    try:
        yield
    finally:
        libm.fesetenv(theirs)


def cpu_name() -> str:
    return _cpu_info("model name") or platform.processor() or architecture()


def release_free_memory() -> None:
    """glibc keeps what was freed in small pieces, unless it is asked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
