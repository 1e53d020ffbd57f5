"""What a Program is made of: buffers, and the steps that fill them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from typing import Any, Self, TypeAlias

from tensorkiln.base.dtypes import Array, DType
from tensorkiln.graph import Graph
from tensorkiln.program.kernel import Choices, Kernel
from tensorkiln.symbolic import Condition, Dim, Shape, Symbol, product


class Place(Enum):
    INPUT = "input"
    OUTPUT = "output"
    WEIGHTS = "weights"
    WORKSPACE = "workspace"
    STATE = "state"


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    dtype: DType
    shape: Shape
    place: Place = Place.WORKSPACE
    load: Callable[[], Array] | None = None
    """The contents of a weight."""
    origin: str | None = None
    lasts: bool = False
    """Whether it is a cache, whose part of the workspace is kept from run to run."""

    @property
    def nbytes(self) -> Dim:
        return product(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Step:
    @property
    def reads(self) -> tuple[Buffer, ...]:
        return ()

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return ()

    @property
    def blocks(self) -> tuple[Steps, ...]:
        return ()

    def with_blocks(self, transform: Callable[[Steps], Steps]) -> Self:
        return self

    def with_buffers(self, rename: Callable[[Buffer], Buffer]) -> Self:
        def renamed(part: Any) -> Any:
            if isinstance(part, tuple):
                return tuple(map(renamed, part))
            if isinstance(part, Step):
                return part.with_buffers(rename)
            return rename(part) if isinstance(part, Buffer) else part

        return replace(self, **{x.name: renamed(getattr(self, x.name)) for x in fields(self)})


Steps: TypeAlias = tuple[Step, ...]


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in step.blocks:
            yield from walk(block)


@dataclass(frozen=True)
class CallSource:
    """Where in the graph a call comes from."""

    body: Graph
    """What the call computes, in terms of its kernel's sizes."""
    choices: Choices = field(default_factory=dict)
    origins: tuple[str, ...] = ()
    """The nodes of the user's model, in order."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Call(Step):
    name: str
    """Calls of equal kernels have equal names."""
    kernel: Kernel
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    source: CallSource
    sizes: tuple[Dim, ...] = ()
    scratch: Buffer | None = None
    """The calling thread's scratch, which is planned like any tensor."""
    overwritable: frozenset[int] = frozenset()
    """Positions of the inputs on top of which the first output may be placed."""
    is_reshape: bool = False
    faults: tuple[str, ...] = ()
    """What to tell the user for each `Fail` of the kernel."""
    key: str = ""
    ops: tuple[str, ...] = ()
    backend: str | None = None
    """The external back end that does the work."""
    callback: Callable[..., Any] | None = None
    """From arrays to arrays, in place of the kernel."""

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return self.inputs

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return (*self.outputs, *filter(None, [self.scratch]))


@dataclass(frozen=True, eq=False)
class Copy(Step):
    """Into the buffer that a branch or a loop hands on."""

    source: Buffer
    destination: Buffer
    offset: Dim
    nbytes: Dim

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return (self.source,)

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return (self.destination,)


@dataclass(frozen=True, eq=False)
class Transfer(Step):
    """All inputs into the workspace, or all outputs out of it, unless the caller has them there."""

    sources: tuple[Buffer, ...]
    destinations: tuple[Buffer, ...]

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return self.sources

    @property
    def writes(self) -> tuple[Buffer, ...]:
        return self.destinations


@dataclass(frozen=True, eq=False)
class ReadSizes(Step):
    """From int64 elements. One outside its symbol's bounds is an error."""

    targets: tuple[Symbol, ...]
    source: Buffer
    problem: str = field(repr=False)

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return (self.source,)


@dataclass(frozen=True, eq=False)
class Define(Step):
    """All values are computed before any target changes."""

    targets: tuple[Symbol, ...]
    values: tuple[Dim, ...]


@dataclass(frozen=True, eq=False)
class Draw(Step):
    target: Symbol
    is_seeded: bool


@dataclass(frozen=True, eq=False)
class Check(Step):
    condition: Condition


@dataclass(frozen=True, eq=False)
class Guard(Step):
    """An error if the product is too large for arithmetic on sizes to be safe."""

    factors: tuple[Dim, ...]


@dataclass(frozen=True, eq=False)
class Allocate(Step):
    """Make sure that the buffer has this much room, and keep what it holds."""

    buffer: Buffer
    nbytes: Dim
    for_each_thread: bool = False


@dataclass(frozen=True, eq=False)
class Free(Step):
    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Branch(Step):
    flag: Buffer
    then: Steps = field(repr=False)
    otherwise: Steps = field(repr=False)

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return (self.flag,)

    @property
    def blocks(self) -> tuple[Steps, ...]:
        return self.then, self.otherwise

    def with_blocks(self, transform: Callable[[Steps], Steps]) -> Self:
        return replace(self, then=transform(self.then), otherwise=transform(self.otherwise))


@dataclass(frozen=True, eq=False)
class Repeat(Step):
    """Counts from 0 while below `trips` and while the flag is set; either may be absent."""

    counter: Symbol
    trips: Dim | None
    flag: Buffer | None
    body: Steps = field(repr=False)

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(filter(None, [self.flag]))

    @property
    def blocks(self) -> tuple[Steps, ...]:
        return (self.body,)

    def with_blocks(self, transform: Callable[[Steps], Steps]) -> Self:
        return replace(self, body=transform(self.body))
