"""The loop IR that kernels are built in, and the Program that calls them."""

from tensorkiln.loop.builder import Builder
from tensorkiln.loop.expressions import Expr, Literal, Pointer, Var, index_value
from tensorkiln.loop.printer import format_kernel, format_program
from tensorkiln.loop.program import Buffer, Call, Place, Program
from tensorkiln.loop.statements import Kernel

__all__ = [
    "Buffer",
    "Builder",
    "Call",
    "Expr",
    "Kernel",
    "Literal",
    "Place",
    "Pointer",
    "Program",
    "Var",
    "format_kernel",
    "format_program",
    "index_value",
]
