"""From C to a shared library."""

from tensorkiln.toolchain.compiler import Compiler, find_compiler

__all__ = ["Compiler", "find_compiler"]
