"""Kernels see only the workspace and the weights, so that their addresses stay the same.

Inputs and state are copied into the workspace when a run begins, and outputs out of it at the end.
"""

from dataclasses import replace

from tensorkiln.program import Buffer, Call, Place, Program
from tensorkiln.program.steps import Copy, Step, Steps, walk


def with_transfers(program: Program) -> Program:
    updates = [
        x for x in program.steps if isinstance(x, Copy) and x.destination.place is Place.STATE
    ]
    work = tuple(step for step in program.steps if step not in updates)
    read = dict.fromkeys(x for step in walk(work) for x in step.reads)
    given = [x for x in read if x.place in (Place.INPUT, Place.STATE)]
    slots = {x: _slot(x) for x in (*given, *program.outputs)}
    return replace(
        program,
        steps=(
            *(Copy(x, slots[x], 0, x.nbytes) for x in given),
            *_never_in_place(tuple(step.with_buffers(lambda x: slots.get(x, x)) for step in work)),
            *(Copy(slots[x], x, 0, x.nbytes) for x in program.outputs),
            *updates,
        ),
    )


def _slot(buffer: Buffer) -> Buffer:
    return replace(buffer, place=Place.WORKSPACE, origin=f"{buffer.place.value} {buffer.name!r}")


def _never_in_place(steps: Steps) -> Steps:
    """Kernels promise the compiler that their pointers do not alias."""

    def changed(step: Step) -> Step:
        if isinstance(step, Call):
            return replace(step, overwritable=frozenset())
        return step.with_blocks(_never_in_place)

    return tuple(map(changed, steps))
