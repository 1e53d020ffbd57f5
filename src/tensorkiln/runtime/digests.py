"""The digest by which a manifest knows each of its files."""

import hashlib
from typing import TypeAlias

import numpy as np

Contents: TypeAlias = bytes | memoryview

_WORD = np.dtype("<u8")
_ROWS, _COLUMNS = 127, 509
"""Both are prime, so that a change along some axis of a tensor does not cancel out in the sums."""
_BLOCK_BYTES = _ROWS * _COLUMNS * _WORD.itemsize


def digest(name: str, data: Contents) -> str:
    """SHA-256, in which the sums of its rows and of its columns stand for each whole block.

    Hashing the weights themselves, even with CRC-32, would take longer than reading them.
    """
    if is_text(name) and b"\r" in bytes(data):
        data = bytes(data).replace(b"\r\n", b"\n")  # as Git may have checked it out
    whole = len(data) // _BLOCK_BYTES * _BLOCK_BYTES
    found = hashlib.sha256()
    for block in np.frombuffer(data, _WORD, whole // _WORD.itemsize).reshape(-1, _ROWS, _COLUMNS):
        found.update(np.concatenate([block.sum(1), block.sum(0)], dtype=_WORD).data)
    found.update(data[whole:])
    return found.hexdigest()


def is_text(name: str) -> bool:
    """Whether the file is of a kind that users edit, or write themselves."""
    return name.endswith(
        (".c", ".h", ".cmake", ".txt", ".ino", ".yml", ".conf", ".properties", "Kconfig")
    )
