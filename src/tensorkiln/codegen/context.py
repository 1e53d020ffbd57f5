"""What all parts of one kernel share while it is generated."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from tensorkiln.base.dtypes import DType
from tensorkiln.codegen.loop import Builder, Expr, Pointer
from tensorkiln.codegen.sweep import Span, write
from tensorkiln.graph import Graph, Value
from tensorkiln.ops import Insert
from tensorkiln.symbolic import Dim, product
from tensorkiln.targets import Target


@dataclass(frozen=True)
class Fault:
    """Something wrong with the data. Nodes go by position, since equal groups share a kernel."""

    node: int
    operand: int
    problem: str


Schedule: TypeAlias = Mapping[str, int]
"""What to choose where a kernel has a choice. No choice changes the order of a sum."""


class KernelContext:
    def __init__(self, body: Graph, target: Target, schedule: Schedule) -> None:
        self.body, self.target, self._schedule = body, target, schedule
        self.choices: dict[str, tuple[int, ...]] = {}
        """Each with its default first."""
        self.k = Builder()
        (self._root,) = body.outputs
        self.result = self._root.operands[-1] if isinstance(self._root.op, Insert) else self._root
        self.inputs = {
            value: Pointer(name, value.dtype) for name, value in body.named_inputs.items()
        }
        self.output = Pointer("y", self.result.dtype)
        self.faults: list[Fault] = []
        self.leads: dict[int, int] = {}

    def choose(self, name: str, default: int, others: Iterable[int]) -> int:
        self.choices[name] = options = tuple(dict.fromkeys([default, *others]))
        return self._schedule[name] if self._schedule.get(name) in options else default

    def scaled(self, name: str, default: int, least: int = 1) -> int:
        """A choice of block size. It goes by percent, since the default depends on the cache."""
        return max(default * self.choose(name, 100, [50, 200, 25, 400]) // 100, least)

    def lanes(self, dtype: DType) -> int:
        return self.target.lanes(dtype)

    def write(self, offset: Dim, element: Expr, span: Span | None) -> None:
        """Store what lies at `offset` in the result, which may be only a part of the output."""
        if isinstance(insert := self._root.op, Insert):
            step = product(self.result.shape[insert.axis + 1 :])
            length = self.result.shape[insert.axis]
            offset += (offset // (length * step) * (insert.size - length) + insert.start) * step
        write(self.k, self.output, offset, element, span)

    def fail_when(self, condition: Expr, value: Value, operand: int, problem: str) -> None:
        fault = Fault(self.body.nodes.index(value.node), operand, problem)
        if fault not in self.faults:
            self.faults.append(fault)
        with self.k.when(condition):
            self.k.fail(self.faults.index(fault))
