"""A kernel for a GPU: launches of loop IR, one after the other."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorkiln.codegen.loop import LoopKernel, Pointer
from tensorkiln.symbolic import Dim, Symbol, maximum

WARP = 32


@dataclass(frozen=True, kw_only=True)
class Matrix:
    """Rows within an input. All sizes count elements."""

    pointer: Pointer
    start: Dim
    rows: Dim
    depth: Dim
    pitch: Dim


@dataclass(frozen=True)
class TensorMap:
    """What Hopper's copy engine is told of a matrix, from which it takes boxes of `rows` lines."""

    name: str
    matrix: Matrix
    rows: int


@dataclass(frozen=True, kw_only=True)
class Launch:
    """Each task is a block of threads, and all of them run the body. `thread` tells them apart."""

    code: LoopKernel
    threads: int
    shared: tuple[tuple[Pointer, int], ...]
    """Arrays in the memory that a block shares, each with its offset in bytes."""
    shared_bytes: int
    maps: tuple[TensorMap, ...]
    wanted: Dim
    """The launch is left out where this is 0."""
    prefetched: tuple[tuple[Pointer, Dim], ...]
    """Inputs, with their bytes, that go into the cache while the kernel before still runs."""


@dataclass(frozen=True, kw_only=True)
class GpuKernel:
    launches: tuple[Launch, ...]
    sizes: tuple[Symbol, ...]
    buffer_bytes: tuple[Dim, ...]
    """For each input, and for the output."""
    leads: Mapping[int, int] = field(default_factory=dict, compare=False)
    output_count = 1

    @property
    def scratch_bytes(self) -> Dim:
        """For all blocks together."""
        return maximum(*(each.code.scratch_bytes for each in self.launches))

    def text(self, name: str) -> str:
        return "\n".join(
            f"on {each.threads} threads, if {each.wanted}: {each.code.text(name)}"
            for each in self.launches
        )
