"""A model after lowering: buffers, and the steps that fill them."""

from tensorkiln.program.pools import FilledPool, MemoryPool
from tensorkiln.program.printer import format_program
from tensorkiln.program.program import Program
from tensorkiln.program.steps import Buffer, Call, Place

__all__ = ["Buffer", "Call", "FilledPool", "MemoryPool", "Place", "Program", "format_program"]
