"""The loop IR that kernels are built in."""

from tensorkiln.codegen.loop.builder import Builder
from tensorkiln.codegen.loop.expressions import Expr, Literal, Pointer, Var, index_value
from tensorkiln.codegen.loop.kernel import LoopKernel

__all__ = ["Builder", "Expr", "Literal", "LoopKernel", "Pointer", "Var", "index_value"]
