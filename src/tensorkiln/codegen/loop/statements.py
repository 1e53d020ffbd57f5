"""What a kernel does, in order."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TypeAlias, get_args

from tensorkiln.codegen.loop.expressions import Expr, Literal, Pointer, Var
from tensorkiln.symbolic import Dim, round_up

_ALIGNMENT = 64


def aligned(nbytes: Dim) -> Dim:
    return round_up(nbytes, _ALIGNMENT)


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
    """Writes the first `count` lanes, or a scalar as a word of `count` narrower elements."""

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
class Break:
    """Leaves the innermost loop."""


@dataclass(frozen=True)
class Fail:
    """Ends the task with this fault of the kernel's, counted from 0."""

    fault: int


@dataclass(frozen=True)
class Effect:
    """A call of one of the device's own functions, for what it does and not for a result."""

    function: str
    operands: tuple[Expr, ...]


Statement: TypeAlias = Let | Assign | Local | Store | Prefetch | Loop | If | Break | Fail | Effect
Block: TypeAlias = tuple[Statement, ...]


PARTS: dict[type, tuple[str, ...]] = {
    kind: tuple(
        x.name for x in fields(kind) if x.name not in ("dtype", "lanes", "function", "picks")
    )
    for kind in (*get_args(Statement), *Expr.__subclasses__())
    if kind not in (Var, Literal)
}
"""The fields of each statement and expression in which others, or indices, may lie."""
