"""A compiled model's files, in memory.

A bundle never refers back to a path, so its folder can be changed or deleted while it is in use.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import StorageError
from tensorkiln.runtime.index import VERSION, require_version
from tensorkiln.runtime.manifest import Manifest
from tensorkiln.runtime.raw import aligned_copy


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    library: bytes
    """Empty if only the source was asked for."""
    files: Mapping[str, bytes]
    """The header, the C and what else C programs use, by name. Running does not need them."""
    weights: Array
    levels: tuple[Bundle, ...] = ()
    """The same model for better CPUs, the best last. Each is a folder within the folder."""
    callbacks: Mapping[int, Callable[[Sequence[int]], None]] = field(default_factory=dict)
    """By their numbers, the calls that Python does. Each takes its buffers' addresses."""

    def best_here(self) -> Bundle:
        usable = [each for each in self.levels if not each.manifest.platform.missing_here()]
        return usable[-1] if usable else self

    def require_native(self, action: str) -> None:
        if self.callbacks:
            raise StorageError(
                f"a model that calls Python cannot be {action}. Compile it where it runs."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        self.require_native("pickled")
        parts = self.manifest.to_dict(), self.library, dict(self.files), self.weights.tobytes()
        return unpickled, (VERSION, *parts, self.levels)


def unpickled(
    version: int,
    manifest: dict[str, Any],
    library: bytes,
    files: dict[str, bytes],
    weights: bytes,
    levels: tuple[Bundle, ...],
) -> Bundle:
    """Stored pickles name this function."""
    require_version("the pickle", version)
    copy = aligned_copy(np.frombuffer(weights, np.uint8))
    return Bundle(Manifest.from_dict(manifest), library, files, copy, levels)
