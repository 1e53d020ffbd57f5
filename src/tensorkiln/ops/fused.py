"""A group of nodes that runs as one kernel."""

from dataclasses import dataclass

from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Graph, Op, TensorType, interpret
from tensorkiln.ops.cache import Append
from tensorkiln.ops.movement import Insert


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

    @property
    def inserts(self) -> bool:
        """Whether it writes only a part of its result."""
        return isinstance(self.body.outputs[0].op, Insert | Append)

    @property
    def continued(self) -> int | None:
        """The position of the operand that is the result so far, and so the same buffer."""
        so_far = self.body.outputs[0].operands[:-1] if self.inserts else ()
        return self.body.inputs.index(so_far[0]) if so_far else None
