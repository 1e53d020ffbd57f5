"""Built libraries by key. A cache that is damaged or cannot be written only costs time."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return Path(os.environ.get("TENSORKILN_CACHE") or platformdirs.user_cache_path("tensorkiln"))


def fetch(key: str) -> bytes | None:
    try:
        entry = (cache_folder() / "libraries" / key).read_bytes()
    except OSError:
        return None
    digest, library = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return library if hashlib.sha256(library).digest() == digest else None


def keep(key: str, library: bytes) -> None:
    folder = cache_folder() / "libraries"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            entry = Path(staging, key)
            entry.write_bytes(hashlib.sha256(library).digest() + library)
            entry.replace(folder / key)
