"""A Program's steps as C that gives commands to a GPU. `runtime/gpu.c` has the functions."""

from collections.abc import Sequence

from tensorkiln.emit.indices import IndexFunctions
from tensorkiln.emit.interface import Interface
from tensorkiln.emit.steps import StepWriter
from tensorkiln.emit.text import indent
from tensorkiln.program import Buffer, Place
from tensorkiln.program import steps as s
from tensorkiln.symbolic import Symbol

_ON_THE_HOST = (Place.INPUT, Place.OUTPUT, Place.STATE)
"""The caller's tensors may be on the GPU too, but the code does not count on that."""


class GpuStepWriter(StepWriter):
    weights = "context->gpu_weights"

    def __init__(self, interface: Interface, on_indices: IndexFunctions) -> None:
        super().__init__(interface, on_indices)
        self.problems: list[str] = []
        """What to tell the user for each fault that a kernel can report."""

    def step(self, step: s.Step, status: str) -> list[str]:
        match step:
            case s.Copy():
                return self._copy(step)
            case s.Allocate(buffer, nbytes) if buffer.place is Place.WORKSPACE:
                block = self.block(buffer)
                return [f"TK_TRY(tk_reserve_on_gpu(context, &{block}, {self.index(nbytes)}));"]
            case s.Free(buffer):
                return [f"tk_free_on_gpu(context, &{self.block(buffer)});"]
        return super().step(step, status)

    def call(self, call: s.Call) -> list[str]:
        first = len(self.problems)
        self.problems += call.faults
        return [f"TK_TRY({self.launch(call, str(first))});"]

    def read_sizes(self, targets: Sequence[Symbol], source: Buffer) -> list[str]:
        lines = [
            f"int64_t read[{len(targets)}];",
            f"TK_TRY(tk_fetch(context, read, {self.address(source)}, sizeof read));",
            *(f"{self.size(each)} = read[{at}];" for at, each in enumerate(targets)),
        ]
        return ["{", *indent(lines), "}"]

    def flag(self, flag: Buffer) -> str:
        return f"tk_is_set(context, {self.address(flag)})"

    def _copy(self, copy: s.Copy) -> list[str]:
        """State changes only once the run is known to have no fault."""
        to = f"(char *)({self.address(copy.destination)}) + {self.index(copy.offset)}"
        is_transfer = copy.source.place in _ON_THE_HOST or copy.destination.place in _ON_THE_HOST
        function = "tk_transfer" if is_transfer else "tk_copy"
        source, nbytes = self.address(copy.source), self.index(copy.nbytes)
        waiting = ["TK_TRY(tk_wait(context));"] if copy.destination.place is Place.STATE else []
        return [*waiting, f"TK_TRY({function}(context, {to}, {source}, {nbytes}));"]
