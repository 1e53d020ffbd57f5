"""An anchor is an op with loops of its own. It decides the structure of its kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from tensorkiln.codegen.context import KernelContext
from tensorkiln.graph import Value


class Role(Enum):
    """How a kernel goes through a tensor, which decides what can be computed on the way."""

    RESULT = auto()
    BY_ROW = auto()
    """The left operand of a batched product, prepared one row at a time."""
    BY_ELEMENT = auto()
    """An operand of which each element is asked for once."""
    BY_BAND = auto()
    """The data under sliding windows. It is read a band at a time, and bands overlap."""
    STORED = auto()
    """An operand that is read over and over, and so has to be in memory."""
    STORED_ROWS = auto()
    """Likewise, but its rows may be slices of longer ones."""
    STORED_AS_ANY_TYPE = auto()
    """Likewise, but it may be cast as it is read."""

    @property
    def is_stored(self) -> bool:
        return self in (Role.STORED, Role.STORED_ROWS, Role.STORED_AS_ANY_TYPE)


@dataclass(frozen=True, kw_only=True)
class Anchor:
    operands: tuple[Role, ...]
    """The last role also holds for any further operands."""
    generate: Callable[[KernelContext, Value], None]
    takes_epilogue: bool = True
    """Whether pointwise work on its result can run in the same kernel."""
    hosts: Callable[[Value, Value], bool] | None = None
    """From its own value and an earlier anchor's, whether that one should run inside its bands."""

    def role(self, position: int) -> Role:
        return self.operands[min(position, len(self.operands) - 1)]


AnchorOf: TypeAlias = Callable[[Value], Anchor | None]
