"""A whole model after lowering: buffers, and the calls that fill them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum

from tensorkiln.dtypes import Array, DType
from tensorkiln.loop.statements import Kernel
from tensorkiln.symbolic import Dim, Shape, ceil_div, product

ALIGNMENT = 64


def aligned(nbytes: Dim) -> Dim:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


class Place(Enum):
    INPUT = "input"
    OUTPUT = "output"
    WEIGHTS = "weights"
    WORKSPACE = "workspace"


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    dtype: DType
    shape: Shape
    place: Place = Place.WORKSPACE
    load: Callable[[], Array] | None = None
    """The contents of a weight."""

    @property
    def nbytes(self) -> Dim:
        return product(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    """Calls of equal kernels have equal names."""
    kernel: Kernel
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    scratch: Buffer | None = None
    """That of the calling thread, which is planned like any tensor."""
    overwritable: frozenset[int] = frozenset()
    """Positions of the inputs on top of which the first output may be placed."""
    is_reshape: bool = False
    faults: tuple[str, ...] = ()
    """What to tell the user for each `Fail` of the kernel."""
    key: str = ""
    ops: tuple[str, ...] = ()

    @property
    def written(self) -> tuple[Buffer, ...]:
        return (*self.outputs, *filter(None, [self.scratch]))


@dataclass(frozen=True)
class Program:
    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    calls: tuple[Call, ...]
    offsets: Mapping[Buffer, int] = field(default_factory=dict)
    """Where each buffer lies in the workspace or the weights, once memory is planned."""

    def buffers(self, place: Place) -> list[Buffer]:
        """In the order of their first use."""
        used = (buffer for call in self.calls for buffer in (*call.inputs, *call.written))
        return [buffer for buffer in dict.fromkeys(used) if buffer.place is place]

    def kernels(self) -> dict[str, Kernel]:
        return {call.name: call.kernel for call in self.calls}
