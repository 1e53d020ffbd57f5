"""What a kernel does, in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from tensorkiln.codegen.loop.expressions import Expr, Pointer, Var
from tensorkiln.symbolic import Dim, Symbol, ceil_div

_ALIGNMENT = 64


def aligned(nbytes: Dim) -> Dim:
    return ceil_div(nbytes, _ALIGNMENT) * _ALIGNMENT


@dataclass(frozen=True)
class Let:
    """Indices see an int64 variable as the symbol of the same name."""

    var: Var
    value: Expr


@dataclass(frozen=True)
class Assign:
    var: Var
    value: Expr


@dataclass(frozen=True)
class Local:
    """A small array on the stack."""

    pointer: Pointer
    size: int


@dataclass(frozen=True)
class Store:
    """Writes the first `count` lanes."""

    pointer: Pointer
    offset: Dim
    value: Expr
    count: Dim


@dataclass(frozen=True)
class Prefetch:
    """Into the second-level cache. The address may lie outside the buffer."""

    pointer: Pointer
    offset: Dim


@dataclass(frozen=True)
class Loop:
    index: str
    extent: Dim
    body: Block
    unrolled: bool = False


@dataclass(frozen=True)
class If:
    condition: Expr
    body: Block


@dataclass(frozen=True)
class Fail:
    """Ends the task with this fault of the kernel's, counted from 0."""

    fault: int


@dataclass(frozen=True)
class Verbatim:
    """C from an external back end."""

    text: str
    headers: tuple[str, ...]
    libraries: tuple[str, ...]


Statement: TypeAlias = Let | Assign | Local | Store | Prefetch | Loop | If | Fail | Verbatim
Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True)
class Kernel:
    """The body runs once for each value of `task` below `tasks`, in any order and on any thread.

    `previous` is the task that the same thread did last in this call, or -1. The scratch is still
    as that one left it.
    """

    inputs: tuple[Pointer, ...]
    outputs: tuple[Pointer, ...]
    sizes: tuple[Symbol, ...]
    """The symbols whose values each call gives."""
    scratch: tuple[tuple[Pointer, Dim], ...]
    """Arrays private to a thread, each with its offset in bytes."""
    scratch_bytes: Dim
    tasks: Dim
    work: Dim
    """Roughly how many arithmetic operations, to tell whether threads would pay."""
    body: Block
    leads: Mapping[int, int]
    """By position, the inputs that the output may run into if it starts this many bytes earlier."""
