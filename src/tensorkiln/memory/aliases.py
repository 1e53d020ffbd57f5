"""A call that only reshapes need not run: its two buffers can be one."""

from dataclasses import replace

from tensorkiln.loop import Buffer, Place, Program


def remove_reshapes(program: Program) -> Program:
    """A copy stays only where both buffers have their places outside the workspace."""
    merged: dict[Buffer, Buffer] = {}

    def final(buffer: Buffer) -> Buffer:
        while buffer in merged:
            buffer = merged[buffer]
        return buffer

    kept = []
    for call in program.calls:
        if call.is_reshape:
            source, result = final(call.inputs[0]), call.outputs[0]
            if result.place is Place.WORKSPACE:
                merged[result] = source
                continue
            if source.place is Place.WORKSPACE:
                merged[source] = result
                continue
        kept.append(call)
    calls = (
        replace(
            call, inputs=tuple(map(final, call.inputs)), outputs=tuple(map(final, call.outputs))
        )
        for call in kept
    )
    return replace(program, calls=tuple(calls))
