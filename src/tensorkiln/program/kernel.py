"""A kernel as everything but its device sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from tensorkiln.symbolic import Dim, Symbol

Schedule: TypeAlias = Mapping[str, int]
"""What to choose where a kernel has a choice. No choice changes the order of a sum."""
Choices: TypeAlias = Mapping[str, tuple[int, ...]]
"""What a schedule can choose from, each with its default first."""


class Kernel(Protocol):
    """Equal kernels do the same work, and so can share their code."""

    @property
    def sizes(self) -> tuple[Symbol, ...]:
        """The symbols whose values each call gives."""

    @property
    def scratch_bytes(self) -> Dim:
        """The memory that each thread needs for itself."""

    @property
    def leads(self) -> Mapping[int, int]:
        """By position, the inputs that the output may run into if it starts this much earlier."""

    def text(self, name: str) -> str:
        """The kernel in a form that people can read."""


@dataclass(frozen=True)
class Fault:
    """Something wrong with the data. Nodes go by position, since equal groups share a kernel."""

    node: int
    operand: int
    problem: str


class Generated(NamedTuple):
    kernel: Kernel
    faults: Sequence[Fault]
    choices: Choices
