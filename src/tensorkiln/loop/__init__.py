"""The loop IR that kernels are built in, and the Program that calls them."""

from tensorkiln.loop.builder import Builder
from tensorkiln.loop.expressions import Expr, Literal, Pointer, Var, index_value
from tensorkiln.loop.pools import FilledPool, Pool
from tensorkiln.loop.printer import format_kernel, format_program
from tensorkiln.loop.program import Program
from tensorkiln.loop.statements import Kernel
from tensorkiln.loop.steps import Buffer, Call, Place

__all__ = [
    "Buffer",
    "Builder",
    "Call",
    "Expr",
    "FilledPool",
    "Kernel",
    "Literal",
    "Place",
    "Pointer",
    "Pool",
    "Program",
    "Var",
    "format_kernel",
    "format_program",
    "index_value",
]
