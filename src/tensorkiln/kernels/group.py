"""What all parts of one kernel share while it is generated."""

from dataclasses import dataclass

from tensorkiln.dtypes import DType
from tensorkiln.graph import Graph, Value
from tensorkiln.loop import Builder, Expr, Pointer
from tensorkiln.targets import Target


@dataclass(frozen=True)
class Fault:
    """Something wrong with the data. Nodes go by position, since equal groups share a kernel."""

    node: int
    operand: int
    problem: str


class Group:
    def __init__(self, body: Graph, target: Target) -> None:
        self.body, self.target = body, target
        self.k = Builder()
        (self.result,) = body.outputs
        self.inputs = {
            value: Pointer(name, value.dtype) for name, value in body.named_inputs.items()
        }
        self.output = Pointer("y", self.result.dtype)
        self.faults: list[Fault] = []

    def lanes(self, dtype: DType) -> int:
        return self.target.lanes(dtype)

    def fail_when(self, condition: Expr, value: Value, operand: int, problem: str) -> None:
        fault = Fault(self.body.nodes.index(value.node), operand, problem)
        if fault not in self.faults:
            self.faults.append(fault)
        with self.k.when(condition):
            self.k.fail(self.faults.index(fault))
