"""Programs as text that reads like Python."""

from collections.abc import Iterator
from dataclasses import fields

from tensorkiln.base.dtypes import short_name
from tensorkiln.program.program import Program
from tensorkiln.program.steps import Buffer, Call, Steps


def format_program(program: Program) -> str:
    def spell(buffer: Buffer) -> str:
        offset = f" at {program.offsets[buffer]}" if buffer in program.offsets else ""
        return f"{buffer.name}: {short_name(buffer.dtype)}{list(buffer.shape)}{offset}"

    def lines(block: Steps) -> Iterator[str]:
        for step in block:
            if isinstance(step, Call):
                operands = ", ".join([*(x.name for x in step.inputs), *map(str, step.sizes)])
                yield f"    {', '.join(map(spell, step.writes))} = {step.name}({operands})"
                continue
            parts = (getattr(step, x.name) for x in fields(step) if x.repr)
            yield f"    {type(step).__name__.lower()}({', '.join(map(str, parts))})"
            for number, inner in enumerate(step.blocks):
                yield from ["    else"] if number else []
                yield from (f"    {line}" for line in lines(inner))

    head = f"program {program.name}({', '.join(map(spell, program.inputs))}):"
    body = [head, *lines(program.entry + program.steps)]
    body.append(f"    return {', '.join(buffer.name for buffer in program.outputs)}")
    body += ["prepare:", *lines(program.prepare)] if program.prepare else []
    kernels = (kernel.text(name) for name, kernel in program.kernels().items())
    return "\n\n".join(["\n".join(body), *kernels])
