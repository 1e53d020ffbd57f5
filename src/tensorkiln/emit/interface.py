"""A model as C programs see it: its names, and its header."""

from collections.abc import Iterator
from functools import cached_property

from tensorkiln.emit.text import (
    comment,
    distinct_identifiers,
    identifier,
    indent,
    scalar_type,
    template,
)
from tensorkiln.loop import Buffer, Place, Program
from tensorkiln.memory import footprint, is_allocated
from tensorkiln.symbolic import symbols_in
from tensorkiln.targets import Target

_MOST_THREADS = 64
_POOL_WORDS = 128


class Interface:
    def __init__(self, program: Program, target: Target) -> None:
        self.program, self.target = program, target
        self.name = identifier(program.name, "model").rstrip("_")
        self.footprint = footprint(program)
        self.workspace_varies = bool(symbols_in(program.shared_bytes, program.scratch_bytes))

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
        dims = distinct_identifiers((each.name for each in self.program.dims), "size")
        return self.fill(
            "model.h.in",
            weight_bytes=self.footprint.weight_bytes,
            max_threads=_MOST_THREADS if self.target.has_threads else 1,
            pool_words=_POOL_WORDS if self.target.has_threads else 1,
            macros="\n".join(self._macros()),
            dims=_members([f"int64_t {name};" for name in dims]),
            inputs=_members(list(map(self._member, self.program.inputs))),
            outputs=_members(list(map(self._member, self.program.outputs))),
        )

    def _macros(self) -> Iterator[str]:
        program, prefix = self.program, self.name.upper()
        if not self.workspace_varies:
            further = "(size_t)((threads) > 1 ? (threads) - 1 : 0)"
            yield f"#define {prefix}_WORKSPACE_BYTES(threads) \\"
            yield f"    ((size_t){program.shared_bytes} + {program.scratch_bytes} * {further})"
        names = distinct_identifiers((buffer.name for buffer in program.parameters), "parameter")
        for buffer, name in zip(program.parameters, names):
            macro = f"{prefix}_OFFSET_OF_{name.upper()}"
            yield f"#define {macro} {program.offsets[buffer]} {_comment(buffer)}"

    def _member(self, buffer: Buffer) -> str:
        element = "const " * (buffer.place is Place.INPUT) + scalar_type(buffer.dtype)
        shape = f" int64_t shape[{len(buffer.shape)}];" if buffer.shape else ""
        remark = _comment(buffer, ", allocated" * is_allocated(self.program, buffer))
        return f"struct {{ {element} *data;{shape} }} {self.fields[buffer]}; {remark}"


def _members(lines: list[str]) -> str:
    return "\n".join(indent(lines or ["int64_t none;"]))


def _comment(buffer: Buffer, remark: str = "") -> str:
    return comment(f"{buffer.name}: {buffer.dtype}{list(buffer.shape)}{remark}")
