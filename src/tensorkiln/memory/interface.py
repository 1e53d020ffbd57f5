"""Inputs and outputs as parts of the workspace, whose room serves other tensors in between."""

from dataclasses import replace

from tensorkiln.errors import OptionError
from tensorkiln.program import Buffer, Place, Program
from tensorkiln.program.steps import Transfer


def with_io_in_workspace(program: Program) -> Program:
    inner: dict[Buffer, Buffer] = {}
    for buffer in (*program.inputs, *program.outputs):
        role = f"{buffer.place.value} {buffer.name!r}"
        if not isinstance(buffer.nbytes, int):
            remedy = "Fix them with `dims`"
            if not program.is_known_on_entry(*buffer.shape):
                remedy = "Data decides it, so leave the option out"
            raise OptionError(
                f"io_in_workspace needs fixed sizes, but {role} has shape {list(buffer.shape)}. "
                f"{remedy}."
            )
        inner[buffer] = replace(buffer, place=Place.WORKSPACE, origin=role)
    steps = (step.with_buffers(lambda buffer: inner.get(buffer, buffer)) for step in program.steps)
    first = Transfer(program.inputs, tuple(inner[buffer] for buffer in program.inputs))
    last = Transfer(tuple(inner[buffer] for buffer in program.outputs), program.outputs)
    return replace(program, steps=(first, *steps, last))
