"""The pieces of memory that a model's buffers are spread over."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MemoryPool:
    name: str
    size: int | None = None
    """The most bytes that it may have. Pools are filled in the order in which they are given."""
    alignment: int = 16
    section: str | None = None
    """Where a linker script finds it."""
    constant: bool = False
    """Whether it holds weights, as opposed to the workspace."""


@dataclass(frozen=True)
class FilledPool:
    """Offsets count through all pools of a kind, as if they lay one after the other."""

    pool: MemoryPool
    start: int
    nbytes: int
