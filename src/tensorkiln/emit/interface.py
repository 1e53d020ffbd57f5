"""A model as C programs see it: its names, and its header."""

from functools import cached_property

from tensorkiln.emit.text import (
    distinct_identifiers,
    identifier,
    indent,
    scalar_type,
    string,
    template,
)
from tensorkiln.loop import Buffer, Place, Program
from tensorkiln.memory import footprint
from tensorkiln.targets import Target

_MOST_THREADS = 64
_POOL_WORDS = 128


class Interface:
    def __init__(self, program: Program, target: Target) -> None:
        self.program, self.target = program, target
        self.name = identifier(program.name, "model").rstrip("_")
        self.footprint = footprint(program)

    @cached_property
    def fields(self) -> dict[Buffer, str]:
        """The member of the inputs or outputs struct for each tensor."""
        sides = ((self.program.inputs, "input"), (self.program.outputs, "output"))
        return {
            buffer: field
            for buffers, fallback in sides
            for buffer, field in zip(
                buffers, distinct_identifiers((x.name for x in buffers), fallback)
            )
        }

    def fill(self, file: str, **fields: object) -> str:
        names = {"name": self.name, "NAME": self.name.upper(), "target": self.target.name}
        return template("emit", file, **names, **fields)

    def header(self) -> str:
        return self.fill(
            "model.h.in",
            weight_bytes=self.footprint.weight_bytes,
            shared_bytes=self.footprint.shared_bytes,
            scratch_bytes=self.footprint.scratch_bytes,
            max_threads=_MOST_THREADS if self.target.has_threads else 1,
            pool_words=_POOL_WORDS if self.target.has_threads else 1,
            inputs=self._members(self.program.inputs),
            outputs=self._members(self.program.outputs),
        )

    def _members(self, buffers: tuple[Buffer, ...]) -> str:
        return "\n".join(indent([self._member(buffer) for buffer in buffers] or ["int64_t none;"]))

    def _member(self, buffer: Buffer) -> str:
        element = "const " * (buffer.place is Place.INPUT) + scalar_type(buffer.dtype)
        shape = f" int64_t shape[{len(buffer.shape)}];" if buffer.shape else ""
        comment = string(f"{buffer.name}: {buffer.dtype}{list(buffer.shape)}")[1:-1]
        return f"struct {{ {element} *data;{shape} }} {self.fields[buffer]}; /* {comment} */"
