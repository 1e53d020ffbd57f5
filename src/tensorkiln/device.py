"""A device owns all that follows the portable passes and the external back ends."""

from collections.abc import Sequence
from typing import Protocol

from tensorkiln.emit import Interface, Settings, Sources
from tensorkiln.graph import Graph, GraphPass
from tensorkiln.program import Generated, Program, Schedule
from tensorkiln.symbolic import Symbol
from tensorkiln.targets import Target


class Device(Protocol):
    @property
    def target(self) -> Target: ...

    @property
    def precision(self) -> str:
        """That of the operands of float32 products. It may be more than the user asked for."""

    def with_precision(self, precision: str) -> "Device":
        """With the least that those operands may have."""

    @property
    def passes(self) -> Sequence[GraphPass]:
        """The last of them fuses."""

    @property
    def alignment(self) -> int:
        """The bytes to which buffers are aligned, where no pool says otherwise."""

    def kernel(self, body: Graph, sizes: Sequence[Symbol], schedule: Schedule) -> Generated:
        """The kernel for a fused group."""

    def arranged(self, program: Program) -> Program:
        """The program with the steps that the device needs, in the order that it wants."""

    def sources(self, interface: Interface, is_stepped: bool, settings: Settings) -> Sources: ...
