"""Times each stage, and shows its work to whoever asked."""

import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from tensorkiln.base import host
from tensorkiln.emit import Sources
from tensorkiln.errors import StorageError, storage
from tensorkiln.graph import Graph
from tensorkiln.program import Program, format_program

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_DUMPED = re.compile(rb'graph |program |/\* The model "\w+", compiled by tensorkiln')


class Stages:
    def __init__(
        self, dump: Path | None = None, on_start: Callable[[str], None] | None = None
    ) -> None:
        self._dump, self._on_start = dump, on_start
        self.seconds: dict[str, float] = {}
        self.graphs: dict[str, Graph] | None = None
        """If set, it collects the graph after each stage."""

    def for_level(self, name: str) -> "Stages":
        """For a further target, which starts from the graph that has been imported here."""
        level = Stages(self._dump and self._dump / name, self._on_start)
        level.seconds = dict(self.seconds)
        return level

    def __call__(
        self,
        name: str,
        work: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        if self._on_start:
            self._on_start(name)
        start = time.perf_counter()
        with host.default_arithmetic():
            result = work(*args, **kwargs)
        self.seconds[name] = time.perf_counter() - start
        if self.graphs is not None and isinstance(result, Graph):
            self.graphs[name] = result
        if self._dump:
            with storage(f"write to {self._dump}"):
                self._dump.mkdir(parents=True, exist_ok=True)
                for file, text in _as_files(f"{len(self.seconds):02}-{name}.txt", result).items():
                    _write(self._dump / file, text.encode(errors="replace"))
        return result


def _write(path: Path, text: bytes) -> None:
    """Only over an earlier dump, which starts as this one does."""
    if os.path.lexists(path) and not (path.is_file() and _DUMPED.match(path.read_bytes())):
        raise StorageError(f"the dump would replace {path}. Choose another folder for it.")
    path.write_bytes(text)


def _as_files(file: str, result: object) -> dict[str, str]:
    if isinstance(result, Graph):
        return {file: f"{result}\n"}
    if isinstance(result, Program):
        return {file: f"{format_program(result)}\n"}
    files = result.files if isinstance(result, Sources) else {}
    return {name: text for name, text in files.items() if name.endswith((".c", ".cu", ".h"))}
