"""A kernel in loop IR."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorkiln.base.dtypes import short_name
from tensorkiln.codegen.loop.expressions import Pointer
from tensorkiln.codegen.loop.printer import block_lines
from tensorkiln.codegen.loop.statements import Block
from tensorkiln.symbolic import Dim, Symbol


@dataclass(frozen=True, kw_only=True)
class LoopKernel:
    """The body runs once for each value of `task` below `tasks`, in any order and on any thread.

    `previous` is the task that the same thread did last in this call, or -1. The scratch is still
    as that one left it.
    """

    inputs: tuple[Pointer, ...]
    outputs: tuple[Pointer, ...]
    body: Block
    sizes: tuple[Symbol, ...] = ()
    scratch: tuple[tuple[Pointer, Dim], ...] = ()
    """Arrays private to a thread, each with its offset in bytes."""
    scratch_bytes: Dim = 0
    tasks: Dim = 1
    work: Dim = field(default=0, compare=False)
    """Roughly how many arithmetic operations, to tell whether threads would pay."""
    leads: Mapping[int, int] = field(default_factory=dict, compare=False)

    def text(self, name: str) -> str:
        pointers = (*self.inputs, *self.outputs, *(pointer for pointer, _ in self.scratch))
        parameters = [f"{each.name}: {short_name(each.dtype)}[]" for each in pointers]
        parameters += map(str, self.sizes)
        head = f"kernel {name}({', '.join(parameters)}) for task in range({self.tasks}):"
        return "\n".join([head, *block_lines(self.body)])
