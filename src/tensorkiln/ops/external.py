"""Work that something other than our own kernels does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Graph, Op, TensorType, interpret
from tensorkiln.symbolic import Dim


@dataclass(frozen=True, eq=False)
class Handle:
    """Something that a back end keeps from run to run. Regions with the same object share it."""

    create: str
    """Statements that set `void *handle` before a body first runs. They see all that it sees.

    On a GPU, `TK_ON_THE_HOST(w_0)` is where the host has a weight.
    """
    destroy: str
    """Statements that see only `handle`."""


@dataclass(frozen=True)
class CCode:
    """Statements that compute a region, and `return 1` if they fail.

    They see typed pointers to dense tensors: inputs `x_0, x_1, ...`, outputs `y_0, ...` and the
    `weights` as `w_0, ...`. `scratch` is a `char *` to `scratch_bytes` bytes, and `n_0, ...` are
    the `sizes`. On a GPU all pointers are the GPU's, and work goes on the CUDA stream `stream`.
    """

    body: str
    weights: Sequence[Array] = ()
    scratch_bytes: Dim = 0
    headers: Sequence[str] = ()
    libraries: Sequence[str] = ()
    """Names for `-l`, or absolute paths."""
    sizes: Sequence[Dim] = ()
    handle: Handle | None = None
    definitions: str = ""
    """C for the body to call, which stands before it. Equal ones stand there once."""
    cpp: str = ""
    """A source in C++ for the body to call. Equal ones are compiled once."""


@dataclass(frozen=True)
class Extern(Op):
    """A region that an external back end took."""

    backend: str
    body: Graph
    code: CCode | Callable[..., Any] = field(repr=False, compare=False)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return tuple(value.type for value in self.body.outputs)

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        return tuple(interpret(self.body, operands))


@dataclass(frozen=True)
class Foreign(Op):
    """An operator that we lack. The back end that gave it its meaning has to claim it."""

    operator: str
    types: tuple[TensorType, ...]
    run: Callable[..., Sequence[Array]] = field(repr=False)

    @property
    def name(self) -> str:
        return self.operator

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.types

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        return tuple(self.run(*operands))
