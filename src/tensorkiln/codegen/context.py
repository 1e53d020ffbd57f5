"""What all parts of one kernel share while it is generated."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

from tensorkiln.base import narrow
from tensorkiln.base.dtypes import DType
from tensorkiln.codegen.loop import Builder, Expr, Pointer
from tensorkiln.codegen.sweep import Span, write
from tensorkiln.graph import Constant, Graph, Input, Op, Value
from tensorkiln.ops import Insert, Reinterpret
from tensorkiln.program.kernel import Fault, Generated, Schedule
from tensorkiln.symbolic import Dim, Index, Symbol, product
from tensorkiln.targets import Target


class KernelContext:
    def __init__(self, body: Graph, target: Target, schedule: Schedule) -> None:
        self.body = body = body.with_ops(_on_storage)
        self.target, self._schedule = target, schedule
        self.choices: dict[str, tuple[int, ...]] = {}
        """Each with its default first."""
        self.k = Builder()
        (self._root,) = body.outputs
        self.is_partial = isinstance(self._root.op, Insert)
        """Whether the result is only a part of the output."""
        self.result = self._root.operands[-1] if self.is_partial else self._root
        self.inputs = {
            value: Pointer(name, value.dtype) for name, value in body.named_inputs.items()
        }
        self.output = Pointer("y", self.result.dtype)
        self.faults: list[Fault] = []
        self.leads: dict[int, int] = {}
        self.line: Index = ()
        """In a chain, the leading indices of the part of the result that is wanted now."""

    def on_trial(self) -> Self:
        """For code that is generated only to see what it would cost."""
        trial = copy(self)
        trial.k, trial.faults = Builder(), []
        return trial

    def for_part(self, result: Value, output: Pointer) -> Self:
        """For a value that the kernel stores on its way."""
        part = copy(self)
        part._root, part.result, part.output = result, result, output
        return part

    def finish(self, sizes: Sequence[Symbol]) -> Generated:
        inputs = [self.inputs[each] for each in self.body.inputs]
        kernel = self.k.finish(inputs, [self.output], sizes, self.leads)
        return Generated(kernel, self.faults, self.choices)

    def choose(self, name: str, default: int, others: Iterable[int]) -> int:
        self.choices[name] = options = tuple(dict.fromkeys([default, *others]))
        return self._schedule[name] if self._schedule.get(name) in options else default

    def scaled(self, name: str, default: int, least: int = 1) -> int:
        """A choice of block size. It goes by percent, since the default depends on the cache."""
        return max(default * self.choose(name, 100, [50, 200, 25, 400]) // 100, least)

    def lanes(self, dtype: DType) -> int:
        return self.target.lanes(dtype)

    def write(self, offset: Dim, element: Expr, span: Span | None) -> None:
        """Store what lies at `offset` in the result."""
        if isinstance(insert := self._root.op, Insert):
            step = product(self.result.shape[insert.axis + 1 :])
            length = self.result.shape[insert.axis]
            offset += (offset // (length * step) * (insert.size - length) + insert.start) * step
        write(self.k, self.output, offset, element, span)

    def fail_when(self, condition: Expr, value: Value, operand: int, problem: str) -> None:
        with self.k.when(condition):
            self.k.fail(self.fault(value, operand, problem))

    def fault(self, value: Value, operand: int, problem: str) -> int:
        """Its number in this kernel."""
        fault = Fault(self.body.nodes.index(value.node), operand, problem)
        if fault not in self.faults:
            self.faults.append(fault)
        return self.faults.index(fault)


def _on_storage(op: Op) -> Op:
    """Narrow types are only moved, so a kernel can take them for integers."""
    match op:
        case Input(label, type_) if narrow.is_narrow(type_.dtype):
            return Input(label, replace(type_, dtype=narrow.storage(type_.dtype)))
        case Constant(type_) if narrow.is_narrow(type_.dtype):
            return Constant.of(op.load().view(narrow.storage(type_.dtype)))
        case Reinterpret(to):
            return Reinterpret(narrow.storage(to))
    return op
