"""Replacing a folder or a file all at once, or not at all."""

import ctypes
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path

from tensorkiln.errors import storage

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_ABANDONED_SECONDS = 24 * 3600


@contextmanager
def replacing(folder: Path, outdated: Set[Path]) -> Iterator[Path]:
    """Gives a copy without the `outdated` files, which takes the folder's place at the end."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{folder.name[:40]}.saving-"
    _remove_abandoned(folder.parent, prefix)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent) as work:
        staged = Path(work, "new")
        if folder.exists():
            _copy_except(folder, staged, outdated)
        yield staged
        try:
            staged.rename(folder)
        except OSError:
            if not _exchange(staged, folder):
                _swap_in_two_steps(staged, folder)


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Gives the path to write to."""
    with storage(f"write {path}"):
        final = Path(os.path.realpath(path))
        if final.exists() and not final.is_file():
            raise OSError("it is not an ordinary file")
        with tempfile.TemporaryDirectory(dir=final.parent) as work:
            yield Path(work, path.name)
            Path(work, path.name).replace(final)


def _remove_abandoned(parent: Path, prefix: str) -> None:
    """What a killed process left behind, unless that is the only copy of an earlier model."""
    for work in parent.glob(f"{escape(prefix)}*"):
        with suppress(OSError):
            if (
                time.time() - work.stat().st_mtime > _ABANDONED_SECONDS
                and not (work / "old").exists()
            ):
                shutil.rmtree(work)


def _copy_except(source: Path, destination: Path, left_out: Set[Path]) -> None:
    def ignored(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(folder, name) in left_out]

    shutil.copytree(source, destination, symlinks=True, ignore=ignored)
    for folder in {path.parent for path in left_out} - {source}:
        with suppress(OSError):
            (destination / folder.name).rmdir()


def _exchange(a: Path, b: Path) -> bool:
    """Linux can do it in one step, on most file systems."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and not rename(_AT_FDCWD, bytes(a), _AT_FDCWD, bytes(b), _RENAME_EXCHANGE))


def _swap_in_two_steps(staged: Path, folder: Path) -> None:
    previous = staged.with_name("old")
    try:
        folder.rename(previous)
        staged.rename(folder)
    finally:
        if previous.exists() and not folder.exists():
            previous.rename(folder)
