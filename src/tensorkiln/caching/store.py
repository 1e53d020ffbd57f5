"""Built things by key. A cache that is damaged or cannot be written only costs time.

An entry is a line of JSON with its parts' sizes and a digest, and then the parts, each aligned.
"""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import TypeAlias

import platformdirs

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import Error, OptionError, storage
from tensorkiln.runtime.digests import Contents, digest
from tensorkiln.runtime.files import locked
from tensorkiln.runtime.raw import read_aligned

Files: TypeAlias = Mapping[str, Contents]

_VERSION, _ALIGNMENT, _LONGEST_HEAD = 1, 64, 1 << 16
_KEY_LENGTH = 2 * hashlib.sha256().digest_size
_USUAL_MEGABYTES = 5000
_STAGED = "staged-"
_ABANDONED_SECONDS = 3600


def cache_folder() -> Path:
    return Path(os.environ.get("TENSORKILN_CACHE") or platformdirs.user_cache_path("tensorkiln"))


def size_limit() -> int:
    given = os.environ.get("TENSORKILN_CACHE_MB") or str(_USUAL_MEGABYTES)
    if not (given.isascii() and given.isdigit() and len(given) < 20):
        raise OptionError(f"TENSORKILN_CACHE_MB is {given!r}. Set it to a whole number.")
    return int(given) * 10**6


def key_of(settings: object, files: Files) -> str:
    found = hashlib.sha256(repr((settings, [(a, len(b)) for a, b in files.items()])).encode())
    for contents in files.values():
        found.update(contents)
    return found.hexdigest()


def fetch(key: str) -> list[Array] | None:
    path = _entries_folder() / key
    try:
        with path.open("rb", buffering=0) as file:
            sizes = json.loads(head := file.readline(_LONGEST_HEAD))["sizes"]
            body = read_aligned(file, os.fstat(file.fileno()).st_size - len(head))
        starts = accumulate(map(_padded, sizes), initial=0)
        parts = [body[start : start + size] for start, size in zip(starts, sizes)]
    except (OSError, ValueError, KeyError, TypeError, RecursionError, Error):
        return None
    with suppress(OSError):
        os.utime(path)
    return parts if head == _head(key, [each.data for each in parts]) else None


def keep(key: str, parts: Sequence[Contents]) -> None:
    """What was used longest ago makes room."""
    folder, room = _entries_folder(), size_limit()
    if sum(map(len, parts)) >= room // 2:
        return
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        handle, staged = tempfile.mkstemp(prefix=_STAGED, dir=folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_head(key, parts))
                for part in parts:
                    file.writelines([part, bytes(_padded(len(part)) - len(part))])
            Path(staged).replace(folder / key)
        finally:
            Path(staged).unlink(missing_ok=True)
        for entry, status in sorted(_entries(), key=lambda each: -each[1].st_mtime):
            if (room := room - status.st_size) < 0:
                Path(entry).unlink(missing_ok=True)


def made_once(key: str, make: Callable[[], bytes]) -> bytes:
    if parts := fetch(key):
        return parts[0].tobytes()
    keep(key, [made := make()])
    return made


@contextmanager
def claimed(key: str) -> Iterator[None]:
    """Those who would make the same entry take turns."""
    with ExitStack() as stack:
        with suppress(OSError):
            (folder := _entries_folder()).mkdir(parents=True, exist_ok=True)
            (path := folder / f"{_STAGED}{key}").touch()
            stack.enter_context(locked(path))
            stack.callback(_remove, path)
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def used_bytes() -> int:
    return sum(status.st_size for _, status in _entries())


def clear() -> None:
    with storage(f"clear {cache_folder()}"):
        for entry, _ in _entries():
            Path(entry).unlink(missing_ok=True)


def _entries_folder() -> Path:
    return cache_folder() / "libraries"


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT


def _head(key: str, parts: Sequence[Contents]) -> bytes:
    whole = key_of([key, *(digest("", each) for each in parts)], {})
    described = {"version": _VERSION, "sizes": list(map(len, parts)), "digest": whole}
    return f"{json.dumps(described)}\n".encode()


def _entries() -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    """Only what we wrote, and none that another process is still writing."""
    with suppress(OSError), os.scandir(_entries_folder()) as entries:
        for entry in entries:
            with suppress(OSError):
                age = time.time() - (status := entry.stat()).st_mtime
                is_abandoned = entry.name.startswith(_STAGED) and age > _ABANDONED_SECONDS
                if entry.is_file() and (len(entry.name) == _KEY_LENGTH or is_abandoned):
                    yield entry, status
