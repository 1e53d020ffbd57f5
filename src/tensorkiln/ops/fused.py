"""A group of nodes that runs as one kernel."""

from dataclasses import dataclass

from tensorkiln.dtypes import Array
from tensorkiln.graph import Graph, Op, TensorType, interpret


@dataclass(frozen=True)
class Fused(Op):
    body: Graph
    overwritable: tuple[int, ...] = ()
    """Operands whose storage the result may take: no element is read after its place is written."""

    def infer(self, *operands: TensorType) -> TensorType:
        assert operands == tuple(value.type for value in self.body.inputs)
        return self.body.outputs[0].type

    def evaluate(self, *operands: Array) -> Array:
        return interpret(self.body, operands)[0]
