"""Reads a saved model's folder, and checks that its files belong together."""

import mmap
import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import StorageError, storage
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.index import (
    MANIFEST,
    REPAIR,
    Index,
    damaged_manifest,
    library_name,
    weights_name,
)
from tensorkiln.runtime.manifest import Manifest
from tensorkiln.runtime.raw import read_aligned
from tensorkiln.runtime.saving import current_path

_MOST_ATTEMPTS = 200


def is_saved_model(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(os.path.join(path, MANIFEST))  # noqa: PTH113, PTH118 (these never raise)


def read_bundle(folder: Path, map_weights: bool = False) -> Bundle:
    """All files are opened first, again and again until no save has moved one meanwhile."""
    if not is_saved_model(folder):
        raise StorageError(
            f"cannot load {folder}: there is no {folder / MANIFEST}. "
            "Give the whole folder that `tensorkiln compile` or `save` wrote."
        )
    with storage(f"load {folder}"):
        for _ in range(_MOST_ATTEMPTS):
            with ExitStack() as stack:
                manifest = stack.enter_context(FileIO(folder / MANIFEST))
                index = Index.parse(folder / MANIFEST, manifest.read())
                files = {name: _opened(current_path(folder, name), stack) for name in index.digests}
                opened = {**files, MANIFEST: manifest}.items()
                if all(_is_at(file, current_path(folder, name)) for name, file in opened):
                    return _Level(folder, index, files, map_weights).bundle()
    raise StorageError(f"the files in {folder} keep changing. Load it when nothing writes there.")


def _opened(path: Path, stack: ExitStack) -> FileIO | None:
    with suppress(FileNotFoundError):
        return stack.enter_context(FileIO(path)) if path.is_file() else None
    return None


def _is_at(file: FileIO | None, path: Path) -> bool:
    if file is None:
        return not path.is_file()
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


@dataclass(frozen=True)
class _Level:
    folder: Path
    index: Index
    files: dict[str, FileIO | None]
    maps_weights: bool

    def bundle(self, within: Array | None = None) -> Bundle:
        """If its weights are at the start of `within`, their own file is only checked."""
        described = self.index.described
        try:
            manifest = Manifest.from_dict(described)
            needed = library_name(described), weights_name(described)
            library = self._library(needed[0])
            size = manifest.report.weight_bytes
            weights = self._weights(needed[1], size, self.maps_weights or within is not None)
            weights = weights if within is None else within[:size]
            parts = (weights[start:] for start in manifest.level_starts)
            levels = tuple(self._level(x).bundle(next(parts, None)) for x in described["levels"])
        except (KeyError, TypeError, ValueError) as error:
            raise damaged_manifest(self.folder / MANIFEST) from error
        return Bundle(manifest, library, self._extras(needed), weights, levels)

    def _library(self, name: str) -> bytes:
        library = self._needed(name).read() if name in self.index.digests else b""
        if not self.index.is_for_library(library):
            raise self._mismatch(f"{name} or its {MANIFEST}")
        if name in self.index.digests and not self.index.holds(name, library):
            raise self._mismatch(name)
        return library

    def _weights(self, name: str, size: int, is_mapped: bool) -> Array:
        file = self._needed(name)
        if (found := os.fstat(file.fileno()).st_size) < size:
            raise StorageError(f"{self.folder / name} is incomplete. {REPAIR}")
        weights = _mapped(file) if is_mapped else read_aligned(file, size)
        if found > size or not self.index.holds(name, weights.data):
            raise self._mismatch(name)
        return weights

    def _extras(self, needed: tuple[str, str]) -> dict[str, bytes]:
        """One that the user has removed or edited is no longer a part of the model."""
        others = (*needed, *self.index.described["levels"])
        own = (name for name in self.files if name.partition("/")[0] not in others)
        found = {name: file.read() for name in own if (file := self.files[name])}
        return {name: data for name, data in found.items() if self.index.holds(name, data)}

    def _level(self, level: str) -> "_Level":
        name, prefix = f"{level}/{MANIFEST}", f"{level}/"
        index = Index.parse(self.folder / name, self._needed(name).read())
        if self.index.digests[name] not in (None, index.checksum):
            raise self._mismatch(name)
        files = {x: self.files.get(prefix + x) for x in index.digests}
        return _Level(self.folder / level, index, files, self.maps_weights)

    def _needed(self, name: str) -> FileIO:
        if not (file := self.files[name]):
            raise StorageError(f"{self.folder / name} is missing. {REPAIR}")
        return file

    def _mismatch(self, name: str) -> StorageError:
        return StorageError(
            f"{self.folder / name} is damaged, or was made for another build. {REPAIR}"
        )


def _mapped(file: FileIO) -> Array:
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
