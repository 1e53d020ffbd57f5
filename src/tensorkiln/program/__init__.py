"""A model after lowering: buffers, and the steps that fill them."""

from tensorkiln.program.kernel import Choices, Fault, Generated, Kernel, Schedule
from tensorkiln.program.pools import FilledPool, MemoryPool
from tensorkiln.program.printer import format_program
from tensorkiln.program.program import Program
from tensorkiln.program.steps import Buffer, Call, CallSource, Place

__all__ = [
    "Buffer",
    "Call",
    "CallSource",
    "Choices",
    "Fault",
    "FilledPool",
    "Generated",
    "Kernel",
    "MemoryPool",
    "Place",
    "Program",
    "Schedule",
    "format_program",
]
