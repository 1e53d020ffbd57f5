"""The digest by which a manifest knows each of its files."""

import hashlib
import zlib
from contextlib import suppress
from threading import Thread
from typing import TypeAlias

Contents: TypeAlias = bytes | memoryview

_BLOCK = 1 << 20
_FEWEST_BLOCKS_PER_THREAD = 4


def digest(name: str, data: Contents, threads: int = 1) -> str:
    """SHA-256, which for a large file goes over each block's CRC-32, to keep loading quick."""
    if is_text(name) and b"\r" in bytes(data):
        data = bytes(data).replace(b"\r\n", b"\n")  # as Git may have checked it out
    if len(data) > _BLOCK:
        data = _block_checksums(memoryview(data), threads)
    return hashlib.sha256(data).hexdigest()


def is_text(name: str) -> bool:
    """Whether the file is of a kind that users edit, or write themselves."""
    return name.endswith((".c", ".h", ".cmake", ".txt"))


def _block_checksums(data: memoryview, threads: int) -> bytes:
    """Python's pools of threads refuse work once the main thread has ended, as a server's may."""
    starts = range(0, len(data), _BLOCK)
    waiting, checksums, helpers = iter(starts), dict.fromkeys(starts, b""), []

    def work() -> None:
        for start in waiting:
            checksums[start] = zlib.crc32(data[start : start + _BLOCK]).to_bytes(4)

    with suppress(RuntimeError):  # The caller does the share of a thread that cannot start.
        for _ in range(min(threads, len(starts) // _FEWEST_BLOCKS_PER_THREAD) - 1):
            (helper := Thread(target=work)).start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    return b"".join(checksums.values())
