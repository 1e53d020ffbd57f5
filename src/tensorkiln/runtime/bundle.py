"""A compiled model's files, in memory and as a folder.

A bundle never refers back to a path, so its folder can be replaced or deleted while it is in use.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from tensorkiln.errors import StorageError, storage
from tensorkiln.runtime.folders import replacing
from tensorkiln.runtime.manifest import Manifest

FORMAT = "tensorkiln model"
VERSION = 1
MANIFEST = "manifest.json"

_LIBRARIES = {"macos": "lib{}.dylib", "windows": "{}.dll", "wasi": "{}.wasm"}
_COMPILE_AGAIN = "Compile the model again."


def map_file(file: IO[bytes]) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    library: bytes
    """Empty if only the source was asked for."""
    files: Mapping[str, bytes | mmap.mmap]
    """The header, the C and what else C programs use, by name. Running does not need them."""
    weights: mmap.mmap
    levels: tuple[Bundle, ...] = ()
    """The same model for better CPUs, the best last. Each is a folder within the folder."""
    callbacks: Mapping[int, Callable[[Sequence[int]], None]] = field(default_factory=dict)
    """By their numbers, the calls that Python does. Each takes its buffers' addresses."""

    def best_here(self) -> Bundle:
        usable = [each for each in self.levels if not each.manifest.platform.missing_here()]
        return usable[-1] if usable else self

    @staticmethod
    def read(folder: Path) -> Bundle:
        with storage(
            f"load {folder}", "Give the folder that `tensorkiln compile` or `save` wrote."
        ):
            text = (folder / MANIFEST).read_bytes()
            described = _parsed(folder, text)
            try:
                return _read_files(folder, described, text)
            except (KeyError, TypeError, ValueError) as error:
                raise StorageError(f"{folder} is damaged. {_COMPILE_AGAIN}") from error

    def write(self, folder: Path) -> None:
        """The folder changes all at once or not at all. Other files in it are kept."""
        self._require_native("saved")
        with storage(f"save to {folder}"):
            folder = Path(os.path.realpath(folder))
            with replacing(folder, _replaceable_files(folder)) as staged:
                self._write_files(staged)

    def __reduce__(self) -> tuple[Any, ...]:
        self._require_native("pickled")
        files = {name: bytes(data) for name, data in self.files.items()}
        parts = self.manifest.to_dict(), self.library, files, bytes(self.weights), self.levels
        return unpickled, (VERSION, *parts)

    def _require_native(self, action: str) -> None:
        if self.callbacks:
            raise StorageError(
                f"a model that calls Python cannot be {action}. Compile it where it runs."
            )

    def _write_files(self, folder: Path) -> None:
        described = {"format": FORMAT, "version": VERSION, **self.manifest.to_dict()}
        described["levels"] = [each.manifest.platform.target for each in self.levels]
        described["has_library"] = bool(self.library)
        described["checksum"] = _checksum(_unsigned(described), self.library)
        library, weights, *_ = _file_names(described)
        manifest = json.dumps(described, indent=1).encode()
        files: dict[str, bytes | mmap.mmap] = {library: self.library, weights: self.weights}
        folder.mkdir(exist_ok=True)
        for name, data in (files | {**self.files, MANIFEST: manifest}).items():
            if len(data):
                with (folder / name).open("xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
        for name, level in zip(described["levels"], self.levels):
            level._write_files(folder / name)


def unpickled(
    version: int,
    manifest: dict[str, Any],
    library: bytes,
    files: dict[str, bytes],
    weights: bytes,
    levels: tuple[Bundle, ...],
) -> Bundle:
    """Stored pickles name this function."""
    _require_version("the pickle", version)
    return Bundle(Manifest.from_dict(manifest), library, files, writable_copy(weights), levels)


def writable_copy(weights: bytes | mmap.mmap) -> mmap.mmap:
    with storage("copy the weights", "Free some memory."):
        copy = mmap.mmap(-1, len(weights), access=mmap.ACCESS_COPY)
    copy.write(weights)
    return copy


def is_saved_model(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(os.path.join(path, MANIFEST))  # noqa: PTH113, PTH118 (these never raise)


def check_replaceable(folder: Path) -> None:
    """For finding out before a long compilation."""
    with storage(f"save to {folder}"):
        _replaceable_files(folder)


def _replaceable_files(folder: Path) -> set[Path]:
    """The files of the model saved here. Raises if something else is in the way."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return set()
    try:
        described = _parsed(folder, (folder / MANIFEST).read_bytes())
        homes = [folder, *(folder / name for name in _level_names(described))]
        return {home / name for home in homes for name in (MANIFEST, *_file_names(described))}
    except (OSError, KeyError, TypeError, ValueError, StorageError) as error:
        raise StorageError(
            f"{folder} exists and is not a saved model that this version can replace. "
            "Choose another path, or remove it first."
        ) from error


def _file_names(described: Mapping[str, Any]) -> list[str]:
    """The library, the weights, and all others that there may be."""
    name = described["name"]
    if not str(name).isidentifier():
        raise ValueError("the name would lead out of the folder")
    library = _LIBRARIES.get(described["platform"]["system"], "lib{}.so")
    others = "{}.weights", "{}.h", "{}.c", "lib{}.a", "{}-config.cmake", "CMakeLists.txt"
    return [pattern.format(name) for pattern in (library, *others)]


def _level_names(described: Mapping[str, Any]) -> list[str]:
    if not all(re.fullmatch("[a-z0-9-]+", name) for name in described["levels"]):
        raise ValueError("a level would lead out of the folder")
    return list(described["levels"])


def _unsigned(described: dict[str, Any]) -> bytes:
    """The manifest as it is written, but with an empty checksum."""
    return json.dumps(described | {"checksum": ""}, indent=1).encode()


def _is_intact(described: dict[str, Any], text: bytes, library: bytes) -> bool:
    """Spelling the manifest again takes time, and is needed only if something reformatted it."""
    checksum = str(described["checksum"])
    if _checksum(text.replace(checksum.encode(), b""), library) == checksum:
        return True
    return _checksum(_unsigned(described), library) == checksum


def _checksum(manifest: bytes, library: bytes) -> str:
    digest = hashlib.sha256(manifest)
    digest.update(library)
    return digest.hexdigest()


def _parsed(folder: Path, text: bytes) -> dict[str, Any]:
    try:
        described = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{folder / MANIFEST} is damaged. {_COMPILE_AGAIN}") from error
    if not isinstance(described, dict) or described.get("format") != FORMAT:
        raise StorageError(f"{folder} is not a saved tensorkiln model. Check the path.")
    _require_version(str(folder), described.get("version"))
    return described


def _require_version(subject: str, version: object) -> None:
    if version != VERSION:
        raise StorageError(
            f"{subject} has format version {version}, and this tensorkiln reads "
            f"version {VERSION}. Upgrade tensorkiln."
        )


def _read_files(folder: Path, described: dict[str, Any], text: bytes) -> Bundle:
    library_path, weights_path, *others = (folder / name for name in _file_names(described))
    library = library_path.read_bytes() if described["has_library"] else b""
    if not _is_intact(described, text, library):
        raise ValueError("the library and the manifest do not belong together")
    manifest = Manifest.from_dict(described)
    if weights_path.stat().st_size != manifest.report.weight_bytes:
        raise StorageError(
            f"{weights_path} is incomplete. Copy it again, or compile the model again."
        )
    files = {}
    for path in others:
        with suppress(FileNotFoundError, ValueError):
            files[path.name] = _map_path(path)
    levels = tuple(Bundle.read(folder / name) for name in _level_names(described))
    return Bundle(manifest, library, files, _map_path(weights_path), levels)


def _map_path(path: Path) -> mmap.mmap:
    with path.open("rb", buffering=0) as file:
        return map_file(file)
