"""A model as C programs see it: its names, and its header."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.emit import pools
from tensorkiln.emit.names import model_name
from tensorkiln.emit.text import (
    comment,
    distinct_identifiers,
    element_type,
    indent,
    number,
    template,
)
from tensorkiln.memory import footprint, is_allocated
from tensorkiln.program import Buffer, Place, Program
from tensorkiln.program.steps import Transfer
from tensorkiln.symbolic import symbols_in
from tensorkiln.targets import Target

_MOST_THREADS = 64
_POOL_WORDS = 128


class Interface:
    def __init__(self, program: Program, target: Target) -> None:
        self.program, self.target = program, target
        self.name = model_name(program.name)
        self.footprint = footprint(program)
        self.shared_bytes, self.scratch_bytes = program.shared_bytes, program.scratch_bytes
        self.workspace_varies = bool(symbols_in(self.shared_bytes, self.scratch_bytes))
        self._variable_words = max(self.footprint.state_bytes // 8, 1)
        self.state_bytes = 8 * (1 + self._variable_words)
        """The count of draws and the variables, with which a context ends."""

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

    @cached_property
    def slots(self) -> dict[Buffer, Buffer]:
        """Where the inputs and outputs lie, if that is in the workspace."""
        transfers = [step for step in self.program.steps if isinstance(step, Transfer)]
        if not transfers:
            return {}
        first, last = transfers
        return dict(zip((*first.sources, *last.destinations), (*first.destinations, *last.sources)))

    def fill(self, file: str, package: str = "emit", **fields: object) -> str:
        names = {"name": self.name, "NAME": self.name.upper(), "target": self.target.name}
        return template(package, file, **names, **fields)

    def header(self, members: Sequence[str], functions: str) -> str:
        """`members` and `functions` are those that a device adds."""
        handles = [f"void *handles[{count}];"] if (count := len(self.program.handles)) else []
        dims = distinct_identifiers((each.name for each in self.program.dims), "size")
        return self.fill(
            "model.h.in",
            weight_bytes=self.footprint.weight_bytes,
            max_threads=_MOST_THREADS if self.target.has_threads else 1,
            pool_words=_POOL_WORDS if self.target.has_threads else 1,
            state_words=self._variable_words,
            members="".join(f"    {line}\n" for line in [*handles, *members]),
            functions=functions,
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
            yield f"    ((size_t){self.shared_bytes} + {self.scratch_bytes} * {further})"
        yield from pools.macros(program, prefix)
        for buffer, field in self.fields.items():
            facts = self._facts(buffer).items()
            yield from (
                f"#define {prefix}_{buffer.place.name}_{field.upper()}_{a} {b}" for a, b in facts
            )
        names = distinct_identifiers((buffer.name for buffer in program.parameters), "parameter")
        for buffer, name in zip(program.parameters, names):
            macro = f"{prefix}_OFFSET_OF_{name.upper()}"
            yield f"#define {macro} {program.offsets[buffer]} {_comment(buffer)}"

    def _facts(self, buffer: Buffer) -> dict[str, object]:
        facts: dict[str, object] = {}
        if isinstance(buffer.nbytes, int):
            facts |= {"COUNT": buffer.nbytes // buffer.dtype.itemsize, "BYTES": buffer.nbytes}
        if found := self.program.quantisation.get(buffer.name):
            facts |= {"SCALE": number(found[0], FLOAT32), "ZERO_POINT": f"({found[1]})"}
        if buffer in self.slots and self.slots[buffer] in self.program.offsets:
            pool, offset = self.program.locate(self.slots[buffer])
            facts |= {"OFFSET": offset} | ({} if pool is None else {"POOL": pool})
        return facts

    def _member(self, buffer: Buffer) -> str:
        element = element_type(buffer.dtype, is_const=buffer.place is Place.INPUT)
        shape = f" int64_t shape[{len(buffer.shape)}];" if buffer.shape else ""
        remark = _comment(buffer, ", allocated" if is_allocated(self.program, buffer) else "")
        return f"struct {{ {element} *data;{shape} }} {self.fields[buffer]}; {remark}"


def _members(lines: list[str]) -> str:
    return "\n".join(indent(lines or ["int64_t none;"]))


def _comment(buffer: Buffer, remark: str = "") -> str:
    return comment(f"{buffer.name}: {buffer.dtype}{list(buffer.shape)}{remark}")
