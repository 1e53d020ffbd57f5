"""An anchor is an op with loops of its own. It decides the structure of its kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, TypeAlias, TypeVar

from tensorkiln.codegen.context import KernelContext
from tensorkiln.graph import Op, Value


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
    """Likewise, but it may be widened as it is read."""
    STORED_BEHIND_VIEWS = auto()
    """Likewise, but it may be any view of what is in memory."""

    @property
    def is_stored(self) -> bool:
        return self.name.startswith("STORED")


Context = TypeVar("Context", bound=KernelContext)
Generator: TypeAlias = Callable[[Context, Value], None]


@dataclass(frozen=True, kw_only=True)
class Anchor(Generic[Context]):
    operands: tuple[Role, ...]
    """The last role also holds for any further operands."""
    generate: Generator[Context]
    takes_epilogue: bool = True
    """Whether pointwise work on its result can run in the same kernel."""
    scatters: Callable[[Value], bool] | None = None
    """Whether a transpose that moves its last axis is better done by a kernel of its own."""
    hosts: Callable[[Value, Value], bool] | None = None
    """From its own value and an earlier anchor's, whether that one should run inside its bands."""

    def role(self, position: int) -> Role:
        return self.operands[min(position, len(self.operands) - 1)]


AnchorOf: TypeAlias = Callable[[Value], Anchor[Any] | None]


class Anchors(Generic[Context]):
    """A device's anchors. Each kernel says where it is written which ops it is for."""

    def __init__(self) -> None:
        self._by_kind: dict[type[Op], list[tuple[Anchor[Context], Callable[[Value], bool]]]] = {}

    def generates(
        self,
        kind: type[Op],
        *operands: Role,
        when: Callable[[Value], bool] = lambda _: True,
        takes_epilogue: bool = True,
        scatters: Callable[[Value], bool] | None = None,
        hosts: Callable[[Value, Value], bool] | None = None,
    ) -> Callable[[Generator[Context]], Generator[Context]]:
        """Makes a function the kernel for the ops of exactly this kind that `when` accepts."""

        def register(generate: Generator[Context]) -> Generator[Context]:
            anchor = Anchor(
                operands=operands,
                generate=generate,
                takes_epilogue=takes_epilogue,
                scatters=scatters,
                hosts=hosts,
            )
            self._by_kind.setdefault(kind, []).append((anchor, when))
            return generate

        return register

    def of(self, value: Value) -> Anchor[Context] | None:
        return next((x for x, when in self._by_kind.get(type(value.op), ()) if when(value)), None)

    def generate(self, context: Context, otherwise: Callable[[Context], None]) -> None:
        """The last anchor in the group decides the kernel's structure."""
        for node in reversed(context.body.nodes):
            if anchor := self.of(node.results[0]):
                return anchor.generate(context, node.results[0])
        return otherwise(context)
