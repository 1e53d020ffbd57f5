"""A compiled model's files, in memory and as a folder.

A bundle never refers back to a path, so its folder can be replaced or deleted while it is in use.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tensorkiln.errors import StorageError, storage
from tensorkiln.runtime.manifest import Manifest

FORMAT = "tensorkiln model"
VERSION = 1
MANIFEST = "manifest.json"

_COMPILE_AGAIN = "Compile the model again."


def map_file(file: IO[bytes]) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    library: bytes
    sources: Mapping[str, bytes | mmap.mmap]
    """The header and the C, by file name. Running does not need them."""
    weights: mmap.mmap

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
        with storage(f"save to {folder}"):
            folder = Path(os.path.realpath(folder))
            outdated = _replaceable_files(folder)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as work:
                staged = Path(work, "new")
                if folder.exists():
                    _copy_except(folder, staged, outdated)
                self._write_files(staged)
                _swap_in(staged, folder)

    def _write_files(self, folder: Path) -> None:
        described = {"format": FORMAT, "version": VERSION, **self.manifest.to_dict()}
        described["checksum"] = _checksum(_unsigned(described), self.library)
        library, weights, *_ = _file_names(described)
        manifest = json.dumps(described, indent=1).encode()
        files: dict[str, bytes | mmap.mmap] = {library: self.library, weights: self.weights}
        folder.mkdir(exist_ok=True)
        for name, data in (files | {**self.sources, MANIFEST: manifest}).items():
            with (folder / name).open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())


def check_replaceable(folder: Path) -> None:
    """For finding out before a long compilation."""
    with storage(f"save to {folder}"):
        _replaceable_files(folder)


def _replaceable_files(folder: Path) -> set[str]:
    """The files of the model saved here. Raises if something else is in the way."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return set()
    try:
        return {MANIFEST, *_file_names(_parsed(folder, (folder / MANIFEST).read_bytes()))}
    except (OSError, KeyError, StorageError) as error:
        raise StorageError(
            f"{folder} exists and is not a saved model that this version can replace. "
            "Choose another path, or remove it first."
        ) from error


def _file_names(described: Mapping[str, Any]) -> list[str]:
    name, is_firmware = described["name"], described["is_firmware"]
    return [
        f"lib{name}.so",
        f"{name}.weights",
        f"{name}.h",
        f"{name}.c",
        *["CMakeLists.txt"] * is_firmware,
    ]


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
    if described.get("version") != VERSION:
        raise StorageError(
            f"{folder} has format version {described.get('version')}, and this tensorkiln reads "
            f"version {VERSION}. Upgrade tensorkiln."
        )
    return described


def _read_files(folder: Path, described: dict[str, Any], text: bytes) -> Bundle:
    if not str(described["name"]).isidentifier():
        raise ValueError("the name would lead out of the folder")
    library_path, weights_path, *sources = (folder / name for name in _file_names(described))
    library = library_path.read_bytes()
    if not _is_intact(described, text, library):
        raise ValueError("the library and the manifest do not belong together")
    manifest = Manifest.from_dict(described)
    if weights_path.stat().st_size != manifest.report.weight_bytes:
        raise StorageError(
            f"{weights_path} is incomplete. Copy it again, or compile the model again."
        )
    texts = {}
    for path in sources:
        with suppress(FileNotFoundError, ValueError):
            texts[path.name] = _map_path(path)
    return Bundle(manifest, library, texts, _map_path(weights_path))


def _map_path(path: Path) -> mmap.mmap:
    with path.open("rb", buffering=0) as file:
        return map_file(file)


def _copy_except(source: Path, destination: Path, left_out: set[str]) -> None:
    def ignored(folder: str, _: list[str]) -> set[str]:
        return left_out if Path(folder) == source else set()

    shutil.copytree(source, destination, symlinks=True, ignore=ignored)


def _swap_in(staged: Path, folder: Path) -> None:
    previous = staged.with_name("old")
    try:
        if folder.exists():
            folder.rename(previous)
        staged.rename(folder)
    finally:
        if previous.exists() and not folder.exists():
            previous.rename(folder)
