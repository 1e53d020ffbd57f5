"""The loop IR that kernels are built in."""

from tensorkiln.codegen.loop.builder import Builder
from tensorkiln.codegen.loop.expressions import Expr, Literal, Pointer, Var, index_value
from tensorkiln.codegen.loop.printer import format_kernel
from tensorkiln.codegen.loop.statements import Kernel

__all__ = ["Builder", "Expr", "Kernel", "Literal", "Pointer", "Var", "format_kernel", "index_value"]
