"""Built libraries by key. A cache that is damaged or cannot be written only costs time."""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import platformdirs

from tensorkiln.errors import OptionError, storage

Files: TypeAlias = Mapping[str, bytes | memoryview]

_DIGEST_BYTES = hashlib.sha256().digest_size
_USUAL_MEGABYTES = 500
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
    digest = hashlib.sha256(repr((settings, [(a, len(b)) for a, b in files.items()])).encode())
    for contents in files.values():
        digest.update(contents)
    return digest.hexdigest()


def fetch(key: str) -> bytes | None:
    path = cache_folder() / "libraries" / key
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    digest, library = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return library if _digest(key, library) == digest else None


def keep(key: str, library: bytes) -> None:
    """What was used longest ago makes room."""
    folder, room = cache_folder() / "libraries", size_limit()
    if len(library) > room // 2:
        return
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        handle, staged = tempfile.mkstemp(prefix=_STAGED, dir=folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.writelines([_digest(key, library), library])
            Path(staged).replace(folder / key)
        finally:
            Path(staged).unlink(missing_ok=True)
        for entry, status in sorted(_entries(), key=lambda each: -each[1].st_mtime):
            if (room := room - status.st_size) < 0:
                Path(entry).unlink(missing_ok=True)


def used_bytes() -> int:
    return sum(status.st_size for _, status in _entries())


def clear() -> None:
    with storage(f"clear {cache_folder()}"):
        for entry, _ in _entries():
            Path(entry).unlink(missing_ok=True)


def _digest(key: str, library: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(library)
    return digest.digest()


def _entries() -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    """Only what we wrote, and none that another process is still writing."""
    with suppress(OSError), os.scandir(cache_folder() / "libraries") as entries:
        for entry in entries:
            with suppress(OSError):
                age = time.time() - (status := entry.stat()).st_mtime
                is_abandoned = entry.name.startswith(_STAGED) and age > _ABANDONED_SECONDS
                if entry.is_file() and (len(entry.name) == 2 * _DIGEST_BYTES or is_abandoned):
                    yield entry, status
