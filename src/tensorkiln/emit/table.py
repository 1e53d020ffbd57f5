"""A Program's steps as plain data, for the `graph` and `vm` executors. `runtime.stepper` reads it.

Every size in it is the number of an expression that the library evaluates, so that stepping needs
no algebra and computes exactly what the `aot` executor does.
"""

from typing import Any

from tensorkiln.emit.steps import StepWriter, bounds
from tensorkiln.emit.text import indent
from tensorkiln.memory import is_allocated
from tensorkiln.program import Buffer, Place
from tensorkiln.program import steps as s
from tensorkiln.program.guards import LARGEST_PRODUCT, TOO_LARGE
from tensorkiln.symbolic import Dim


class StepTable:
    def __init__(self, writer: StepWriter) -> None:
        self._writer, self._program = writer, writer.program
        self._kernels = {name: at for at, name in enumerate(self._program.kernels())}
        self._calls = {call: at for at, call in enumerate(self._program.calls)}
        self._expressions: dict[Dim, int] = {}
        self._buffers: dict[Buffer, int] = {}
        steps = self._block(self._program.steps)
        outputs = [[self._buffer(x), list(map(self._size, x.shape))] for x in self._program.outputs]
        places = list(map(self._place, self._buffers))
        shared_bytes = self._size(self._program.shared_bytes)
        scratch_bytes = self._size(self._program.scratch_bytes)
        self._cases = [
            f"case {at}: return {writer.index(dim)};" for dim, at in self._expressions.items()
        ]
        self.data = {
            "size_count": len(writer.slots),
            "shared_bytes": shared_bytes,
            "scratch_bytes": scratch_bytes,
            "buffers": places,
            "outputs": outputs,
            "steps": steps,
        }

    def functions(self) -> str:
        return self._writer.interface.fill(
            "stepping.c.in", expressions="\n".join(indent(self._cases))
        )

    def _size(self, dim: Dim) -> int:
        return self._expressions.setdefault(dim, len(self._expressions))

    def _buffer(self, buffer: Buffer) -> int:
        return self._buffers.setdefault(buffer, len(self._buffers))

    def _place(self, buffer: Buffer) -> list[Any]:
        if is_allocated(self._program, buffer):
            return ["allocated", 0]
        tensors = {Place.INPUT: self._program.inputs, Place.OUTPUT: self._program.outputs}
        if buffer.place in tensors:
            return [buffer.place.value, tensors[buffer.place].index(buffer)]
        return [buffer.place.value, self._size(self._program.offsets[buffer])]

    def _block(self, steps: s.Steps) -> list[list[Any]]:
        return list(map(self._step, steps))

    def _step(self, step: s.Step) -> list[Any]:
        size, buffer, slot = self._size, self._buffer, self._writer.slot
        match step:
            case s.Call(name=name, inputs=inputs, outputs=outputs, sizes=sizes):
                return [
                    "call",
                    self._calls[step],
                    self._kernels[name],
                    list(map(buffer, inputs + outputs)),
                    list(map(size, sizes)),
                    step.scratch and buffer(step.scratch),
                    size(sum(each.nbytes for each in outputs)),
                    step.faults,
                ]
            case s.Copy(source, destination, offset, nbytes):
                return ["copy", buffer(source), buffer(destination), size(offset), size(nbytes)]
            case s.Transfer(sources, destinations):
                copies = (
                    s.Copy(a, b, 0, (a if a.place is Place.INPUT else b).nbytes)
                    for a, b in zip(sources, destinations)
                )
                return ["block", self._block(tuple(copies))]
            case s.ReadSizes(targets, source, problem):
                return [
                    "read_sizes",
                    [[slot(x), *bounds(x)] for x in targets],
                    buffer(source),
                    problem,
                ]
            case s.Define(targets, values):
                return ["define", list(map(slot, targets)), list(map(size, values))]
            case s.Draw(target, is_seeded):
                return ["draw", slot(target), is_seeded]
            case s.Check(condition):
                return [
                    "check",
                    [list(map(size, sides)) for sides in condition.equations],
                    condition.reason,
                ]
            case s.Guard(factors):
                return ["guard", list(map(size, factors)), LARGEST_PRODUCT, TOO_LARGE]
            case s.Allocate(target, nbytes, for_each_thread):
                return ["allocate", buffer(target), size(nbytes), for_each_thread]
            case s.Free(target):
                return ["free", buffer(target)]
            case s.Branch(flag, then, otherwise):
                return ["branch", buffer(flag), self._block(then), self._block(otherwise)]
            case s.Repeat(counter, trips, _, body):
                limit = None if trips is None else size(trips)
                return [
                    "repeat",
                    slot(counter),
                    limit,
                    list(map(buffer, step.reads)),
                    self._block(body),
                ]
        raise TypeError(step)
