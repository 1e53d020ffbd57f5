"""Steps that allocate and free the buffers for which no place could be planned."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tensorkiln.memory.liveness import Timeline
from tensorkiln.program import Buffer, Call, Place, Program
from tensorkiln.program.steps import Allocate, Copy, Free, Step, Steps


def is_allocated(program: Program, buffer: Buffer) -> bool:
    """The caller cannot provide an output whose size depends on data."""
    if buffer.place is Place.OUTPUT:
        return not program.is_known_on_entry(*buffer.shape)
    return buffer.place is Place.WORKSPACE and buffer not in program.offsets


def with_allocations(program: Program, timeline: Timeline) -> Program:
    """A `Free` in a branch that is not taken is made up for when the run ends."""
    dying: defaultdict[Step, list[Buffer]] = defaultdict(list)
    for buffer, time in timeline.last.items():
        if buffer.place is Place.WORKSPACE and is_allocated(program, buffer):
            dying[timeline.steps[time]].append(buffer)

    def block(steps: Steps) -> Steps:
        return tuple(each for step in steps for each in around(step))

    def around(step: Step) -> Iterator[Step]:
        for buffer in (buffer for buffer in step.writes if is_allocated(program, buffer)):
            needed = step.offset + step.nbytes if isinstance(step, Copy) else buffer.nbytes
            yield Allocate(buffer, needed, isinstance(step, Call) and buffer is step.scratch)
        yield step.with_blocks(block)
        yield from map(Free, dying[step])

    return replace(program, steps=block(program.steps))
