"""A call that only reshapes need not run: its two buffers can be one."""

from dataclasses import replace

from tensorkiln.program import Buffer, Call, Place, Program
from tensorkiln.program.steps import Step, Steps, Transfer


def remove_reshapes(program: Program) -> Program:
    """A copy stays only where both buffers have places of their own."""
    merged: dict[Buffer, Buffer] = {}
    transfers = (step for step in program.steps if isinstance(step, Transfer))
    handed_over = {buffer for step in transfers for buffer in step.sources}

    def final(buffer: Buffer) -> Buffer:
        while buffer in merged:
            buffer = merged[buffer]
        return buffer

    def merges(step: Step) -> bool:
        if not (isinstance(step, Call) and step.is_reshape):
            return False
        source, result = final(step.inputs[0]), step.outputs[0]
        if result in handed_over and source.place is not Place.WORKSPACE:
            return False
        if result.place is Place.WORKSPACE:
            merged[result] = source
        elif source.place is Place.WORKSPACE and program.is_known_on_entry(
            *source.shape, *result.shape
        ):
            merged[source] = result
        return final(source) is final(result)

    def without_reshapes(steps: Steps) -> Steps:
        return tuple(step.with_blocks(without_reshapes) for step in steps if not merges(step))

    steps = without_reshapes(program.steps)
    return replace(program, steps=tuple(step.with_buffers(final) for step in steps))
