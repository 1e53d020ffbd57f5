"""Replacing a file all at once or not at all, and taking turns at one."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorkiln.errors import storage


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Gives the path to write to."""
    with storage(f"write {path}"):
        final = Path(os.path.realpath(path))
        if final.exists() and not final.is_file():
            raise OSError("it is not an ordinary file")
        with tempfile.TemporaryDirectory(dir=final.parent) as work:
            yield Path(work, path.name)
            copy_access(final, Path(work, path.name))
            Path(work, path.name).replace(final)


def copy_access(source: Path, destination: Path) -> None:
    """The owner, group, mode and access list, as far as there are any and we may set them."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(destination, -1, (status := source.stat()).st_gid)
            os.chown(destination, status.st_uid, -1)
    with suppress(OSError):
        shutil.copystat(source, destination)
        os.utime(destination)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits for its turn at a file or a folder, where the system can lock one."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    with descriptor_of(path) as descriptor:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with suppress(OSError):  # Closing would not unlock it while a forked child lives.
                fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def descriptor_of(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
