"""Finds a C compiler for a target, and runs it."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tensorkiln.base import host
from tensorkiln.caching import store
from tensorkiln.caching.store import Files
from tensorkiln.caching.surroundings import search_paths
from tensorkiln.errors import ToolchainError, storage
from tensorkiln.targets import Target

_FLAGS = (
    "-O2",
    "-g0",
    "-fPIC",
    "-fno-fast-math",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fno-trapping-math",
    "-DTK_HAS_FLAGS",
)
_GCC_FLAGS = ("-fno-tree-loop-vectorize", "-fno-tree-loop-distribute-patterns")
"""GCC 12 vectorises several sums of truth values in one loop wrongly, and our vectors are our own.
It would also make a short copy of vectors a string instruction, which is slow to start."""
_SHOWN_LINES = 12
_SHORTEST_PART = 60_000
_PRODUCT = "tk-product.bin"
_ZIG_SYSTEMS = {"linux": "linux-gnu", "windows": "windows-gnu"}
_EXPORTED = (
    "init run release output_shapes free_outputs reset prepare workspace_bytes context_bytes "
    "stop_when seed"
)


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str
    target: Target

    @property
    def flags(self) -> tuple[str, ...]:
        dialect = ["-std=gnu11" if self.target.vector_bytes else "-std=c99"]
        dialect += ["-pthread"] if self.target.has_threads else []
        return (
            *dialect,
            *_FLAGS,
            *(() if "clang" in self.version else _GCC_FLAGS),
            *self.target.flags,
        )

    def shared_library(self, name: str, files: Files, libraries: Sequence[str] = ()) -> bytes:
        """`files` holds NAME.c and what it includes."""
        linking = _linking(self.target.platform[0], name)
        linking += [word for library in (*libraries, "m") for word in _linked_with(library)]

        def link(folder: str) -> None:
            inputs = self._objects(folder, name, files) or [f"{name}.c"]
            self._make(folder, _PRODUCT, *inputs, *self._cpp_objects(folder, name, files), *linking)

        return self._cached(linking, files, link)

    def static_library(self, name: str, files: Files) -> bytes:
        def archive(folder: str) -> None:
            if not (objects := self._objects(folder, name, files)):
                self._make(folder, f"{name}.o", "-c", f"{name}.c")
            objects = (objects or [f"{name}.o"]) + self._cpp_objects(folder, name, files)
            self._run([*self._archiver(), "rcs", _PRODUCT, *objects], folder, _PRODUCT)

        return self._cached(["static"], files, archive)

    def _cached(self, kind: list[str], files: Files, make: Callable[[str], None]) -> bytes:
        def product() -> bytes:
            with _scratch_folder() as folder:
                for file, contents in files.items():
                    Path(folder, file).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, file).write_bytes(contents)
                make(folder)
                return Path(folder, _PRODUCT).read_bytes()

        settings = self.command, self.flags, self.version, search_paths(), kind
        return store.made_once(store.key_of(settings, files), product)

    def _archiver(self) -> list[str]:
        if "ziglang" in self.command:
            return [*self.command[: self.command.index("ziglang") + 1], "ar"]
        names = [f"{self.target.platform[1]}-linux-gnu-ar", "ar", "llvm-ar"]
        if not (found := next(filter(None, map(shutil.which, names)), None)):
            raise ToolchainError("a static library needs the program `ar`. Install binutils.")
        return [found]

    def _objects(self, folder: str, name: str, files: Files) -> list[str]:
        """A long source is compiled in parts, side by side. A short one gives none."""
        parts = min(host.usable_cpus(), len(files[f"{name}.c"]) // _SHORTEST_PART)
        if parts < 2 or self.target.gpu:
            return []

        def compile_part(part: int) -> str:
            defines = f"-DTK_PARTS={parts}", f"-DTK_PART={part}"
            effort = ["-O1"] if part == parts else []  # The last part only calls the kernels.
            self._make(folder, f"{name}.{part}.o", "-c", *effort, *defines, f"{name}.c")
            return f"{name}.{part}.o"

        with ThreadPoolExecutor(parts + 1) as pool:
            return list(pool.map(compile_part, range(parts + 1)))

    def _cpp_objects(self, folder: str, name: str, files: Files) -> list[str]:
        """A back end may bring a source in C++."""
        if f"{name}.cpp" not in files:
            return []
        product, flags = f"{name}.cpp.o", ("-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden")
        self._run([*self.command, *flags, "-c", f"{name}.cpp", "-o", product], folder, product)
        return [product]

    def _make(self, folder: str, product: str, *arguments: str) -> None:
        self._run([*self.command, *self.flags, *arguments, "-o", product], folder, product)

    def _run(self, command: list[str], folder: str, product: str) -> None:
        done = _execute(command, folder)
        if done.returncode or not Path(folder, product).exists():
            said = "\n".join(done.stdout.splitlines()[:_SHOWN_LINES])
            raise ToolchainError(
                f"the C compiler {shlex.join(self.command)} failed for target {self.target.name}. "
                f"Set CC to a GCC or Clang that builds for it. It said:\n{said}"
            )


def _linking(system: str, name: str) -> list[str]:
    if system == "wasi":
        exported = ["malloc", "free", *(f"{name}_{each}" for each in _EXPORTED.split())]
        return ["-mexec-model=reactor", *(f"-Wl,--export={each}" for each in exported)]
    if system == "macos":
        return ["-shared", f"-Wl,-install_name,@rpath/lib{name}.dylib"]
    return ["-shared"]


def _linked_with(library: str) -> list[str]:
    """The linker keeps only a library's own name, so the loader must be told its folder."""
    path = Path(library)
    return [library, f"-Wl,-rpath,{path.parent}"] if path.is_absolute() else [f"-l{library}"]


def find_compiler(target: Target) -> Compiler:
    """`CC`, else the system's compiler, else the one in the `ziglang` package."""
    command = _from_environment(target) or _from_system(target) or _from_ziglang(target)
    if not command:
        raise ToolchainError(
            f"no C compiler for target {target.name} was found. Install GCC or Clang, set CC to "
            "one, or run `pip install ziglang`."
        )
    return Compiler(tuple(command), _version_of(command), target)


def _version_of(command: list[str]) -> str:
    """Asked in a folder of its own, because `zig cc --version` leaves an object file behind."""
    with _scratch_folder() as folder:
        try:
            return _execute([*command, "--version"], folder).stdout
        except OSError as error:
            raise ToolchainError(f"cannot run {command[0]}: {error.strerror}. Check CC.") from error


@contextmanager
def _scratch_folder() -> Iterator[str]:
    with storage("build in a temporary folder"), tempfile.TemporaryDirectory() as folder:
        yield folder


def _from_environment(target: Target) -> list[str]:
    """`CC` usually builds for this machine's system, and would do so without a word."""
    given = os.environ.get("CC", "") if target.platform[0] == host.system() else ""
    try:
        words = [given] if shutil.which(given) else shlex.split(given)
    except ValueError:
        words = [given]
    if words and not (program := shutil.which(words[0])):
        raise ToolchainError(f"CC is {given!r}, which is not a program. Correct it or unset it.")
    return [str(Path(program or "").absolute()), *words[1:]] if words else []


def _from_system(target: Target) -> list[str]:
    system, architecture = target.platform
    names = [f"{architecture}-linux-gnu-gcc"] if system == "linux" else []
    if target.platform == (host.system(), host.architecture()):
        names = ["cc", "gcc", "clang"]
    return [str(Path(path).absolute()) for path in map(shutil.which, names) if path][:1]


def _from_ziglang(target: Target) -> list[str]:
    if importlib.util.find_spec("ziglang") is None:
        return []
    system, architecture = target.platform
    triple = f"{architecture}-{_ZIG_SYSTEMS.get(system, system)}"
    return [sys.executable, "-m", "ziglang", "cc", "-target", triple]


def _execute(arguments: list[str], folder: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        arguments,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
