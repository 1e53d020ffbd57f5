"""Finds a C compiler for a target, and runs it."""

import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tensorkiln import host
from tensorkiln.errors import ToolchainError, storage
from tensorkiln.targets import Target
from tensorkiln.toolchain import cache

_FLAGS = (
    "-O2",
    "-g0",
    "-fPIC",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fno-trapping-math",
)
_GCC_FLAGS = ("-fno-tree-loop-vectorize",)
"""GCC 12 vectorises several sums of truth values in one loop wrongly. Our vectors are our own."""
_SHOWN_LINES = 12
_SHORTEST_PART = 60_000


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str
    target: Target

    @property
    def flags(self) -> tuple[str, ...]:
        dialect = ("-std=gnu11", "-pthread") if self.target.has_threads else ("-std=c99",)
        return (
            *dialect,
            *_FLAGS,
            *(() if "clang" in self.version else _GCC_FLAGS),
            *self.target.flags,
        )

    def shared_library(self, name: str, files: Mapping[str, str]) -> bytes:
        """`files` holds NAME.c and what it includes."""
        described = repr((self.command, self.flags, self.version, name, dict(files)))
        key = hashlib.sha256(described.encode()).hexdigest()
        if (library := cache.fetch(key)) is None:
            with storage("build in a temporary folder"), tempfile.TemporaryDirectory() as folder:
                for file, text in files.items():
                    Path(folder, file).write_text(text)
                inputs = self._objects(folder, f"{name}.c", len(files[f"{name}.c"]))
                self._make(folder, f"lib{name}.so", "-shared", *inputs, "-lm")
                library = Path(folder, f"lib{name}.so").read_bytes()
            cache.keep(key, library)
        return library

    def _objects(self, folder: str, source: str, length: int) -> list[str]:
        """A long source is compiled in parts, side by side. A short one is left to the linking."""
        parts = min(host.usable_cpus(), length // _SHORTEST_PART)
        if parts < 2:
            return [source]

        def compile_part(part: int) -> str:
            self._make(
                folder, f"{part}.o", "-c", f"-DTK_PARTS={parts}", f"-DTK_PART={part}", source
            )
            return f"{part}.o"

        with ThreadPoolExecutor(parts + 1) as pool:
            return list(pool.map(compile_part, range(parts + 1)))

    def _make(self, folder: str, product: str, *arguments: str) -> None:
        done = _execute([*self.command, *self.flags, *arguments, "-o", product], folder)
        if done.returncode or not Path(folder, product).exists():
            said = "\n".join(done.stdout.splitlines()[:_SHOWN_LINES])
            raise ToolchainError(
                f"the C compiler {shlex.join(self.command)} failed for target {self.target.name}. "
                f"Set CC to a GCC or Clang that builds for it. It said:\n{said}"
            )


def find_compiler(target: Target) -> Compiler:
    """`CC`, else the system's compiler, else the one in the `ziglang` package."""
    command = _from_environment() or _from_system(target) or _from_ziglang(target)
    if not command:
        raise ToolchainError(
            f"no C compiler for target {target.name} was found. Install GCC or Clang, set CC to "
            "one, or run `pip install ziglang`."
        )
    try:
        described = _execute([*command, "--version"], None).stdout
    except OSError as error:
        raise ToolchainError(f"cannot run {command[0]}: {error.strerror}. Check CC.") from error
    return Compiler(tuple(command), described, target)


def _from_environment() -> list[str]:
    given = os.environ.get("CC", "")
    try:
        words = [given] if shutil.which(given) else shlex.split(given)
    except ValueError:
        words = [given]
    if words and not (program := shutil.which(words[0])):
        raise ToolchainError(f"CC is {given!r}, which is not a program. Correct it or unset it.")
    return [str(Path(program or "").absolute()), *words[1:]] if words else []


def _from_system(target: Target) -> list[str]:
    names = (
        ["cc", "gcc", "clang"] if _is_local(target) else [f"{target.architecture}-linux-gnu-gcc"]
    )
    return [str(Path(path).absolute()) for path in map(shutil.which, names) if path][:1]


def _from_ziglang(target: Target) -> list[str]:
    if importlib.util.find_spec("ziglang") is None:
        return []
    system = "macos" if _is_local(target) and host.system() == "darwin" else "linux-gnu"
    triple = f"{target.architecture or host.architecture()}-{system}"
    return [sys.executable, "-m", "ziglang", "cc", "-target", triple]


def _is_local(target: Target) -> bool:
    return target.architecture in (None, host.architecture())


def _execute(arguments: list[str], folder: str | None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        arguments,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
