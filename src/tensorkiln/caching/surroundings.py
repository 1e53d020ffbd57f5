"""All that decides a build besides its source and options: our code, the tools and the machine."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from tensorkiln.base import gpu, host
from tensorkiln.errors import GpuError

_SEARCH_PATHS = (
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "SDKROOT",
)
_HOST_COMPILERS = "cc", "gcc", "clang"
_CROSS_COMPILERS = "aarch64-linux-gnu-gcc", "x86_64-linux-gnu-gcc", "arm-none-eabi-gcc"
_PACKAGES = (
    *("numpy-", "ml_dtypes-", "onnx-", "tflite-", "ziglang-", "nvidia_cuda_nvrtc"),
    *("torch-", "transformers-", "tensorflow", "keras-", "tf2onnx-"),
)


def surroundings(needs_gpu: bool) -> object:
    machine = host.system(), host.architecture(), sorted(host.features()), needs_gpu and _gpu()
    return _own_code(), _packages(), machine, _compilers(), search_paths()


def search_paths() -> list[str | None]:
    return [os.environ.get(name) for name in _SEARCH_PATHS]


@cache
def _own_code() -> object:
    """A version would not tell one commit from the next. Files count as for Python's bytecode."""
    return sorted(_stamps(str(Path(__file__).parent.parent)))


def _stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield entry.name, (status := entry.stat()).st_size, int(status.st_mtime)
            elif entry.name != "__pycache__":
                yield from _stamps(entry.path)


@cache
def _packages() -> list[str]:
    """The names of their records hold their versions. `importlib.metadata` is slow to start."""
    names: list[str] = []
    for folder in sys.path:
        with suppress(OSError):
            names += sorted(os.listdir(folder))  # noqa: PTH208
    return [x for x in names if x.endswith(".dist-info") and x.lower().startswith(_PACKAGES)]


def _gpu() -> int | None:
    try:
        return gpu.capability()
    except GpuError:
        return None


def _compilers() -> object:
    """The one for this machine is asked, since it is often a front for another program."""
    given = os.environ.get("CC", "")
    words = [given] if shutil.which(given) else []
    with suppress(ValueError):
        words = words or shlex.split(given)
    found = [shutil.which(name) for name in (*words, *_HOST_COMPILERS, *_CROSS_COMPILERS)]
    files = [(x, os.stat(x).st_size, os.stat(x).st_mtime) for x in found if x]  # noqa: PTH116
    own = words or [x for x in found[: len(_HOST_COMPILERS)] if x][:1]
    return given, files, own and _version(own)


def _version(command: list[str]) -> bytes | None:
    """Asked in a folder of its own, because `zig cc --version` leaves an object file behind."""
    program = Path(shutil.which(command[0]) or command[0]).absolute()
    with suppress(OSError), tempfile.TemporaryDirectory() as folder:
        asking = [str(program), *command[1:], "--version"]
        return subprocess.run(asking, cwd=folder, input=b"", capture_output=True).stdout
    return None
