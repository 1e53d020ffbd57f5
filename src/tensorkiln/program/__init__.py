"""A model after lowering: buffers, and the steps that fill them."""

from tensorkiln.program.pools import FilledPool, Pool
from tensorkiln.program.printer import format_program
from tensorkiln.program.program import Program
from tensorkiln.program.steps import Buffer, Call, Place

__all__ = ["Buffer", "Call", "FilledPool", "Place", "Pool", "Program", "format_program"]
