"""A device owns all that follows the portable passes and the external back ends."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from tensorkiln.graph import Graph, GraphPass
from tensorkiln.ops import CCode
from tensorkiln.program.kernel import Generated, Kernel, Schedule
from tensorkiln.program.program import Program
from tensorkiln.symbolic import Symbol
from tensorkiln.targets import Target


class KernelSource(NamedTuple):
    functions: str
    """The kernels alone."""
    with_helpers: str
    """The kernels with all that they call."""
    launchers: str
    """For each kernel, the function `run_NAME` that a step calls."""


class Device(Protocol):
    @property
    def target(self) -> Target: ...

    @property
    def passes(self) -> Sequence[GraphPass]:
        """The last of them fuses."""

    @property
    def alignment(self) -> int:
        """The bytes to which buffers are aligned, where no pool says otherwise."""

    def kernel(self, body: Graph, sizes: Sequence[Symbol], schedule: Schedule) -> Generated:
        """The kernel for a fused group."""

    def external_kernel(self, region: Graph, code: CCode) -> Kernel:
        """The kernel that wraps a back end's code for a region."""

    def ordered(self, program: Program) -> Program:
        """The program with its calls in the order in which they should run."""

    def source(
        self, kernels: Mapping[str, Kernel], on_indices: Callable[[str], str]
    ) -> KernelSource:
        """`on_indices` gives the C name of a function on sizes, and has that function written."""
