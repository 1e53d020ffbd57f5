"""Make a graph as static as it can be, in one sweep. No pass of the build does any of this."""

from dataclasses import replace

from tensorkiln import ops
from tensorkiln.graph import Graph, Rewriter, Rule, Value
from tensorkiln.graph.graph import undecided
from tensorkiln.passes.fold_constants import fold_constant
from tensorkiln.passes.fold_dims import fold_dims, fold_numeric_dims
from tensorkiln.passes.simplify import merge_broadcasts
from tensorkiln.symbolic import Condition


def dynamic_to_static(graph: Graph) -> Graph:
    """Frontends have done this already; it is for use after `freeze` or `specialize`."""
    return StaticSweep().run(graph)


class StaticSweep(Rewriter):
    """A frontend settles each node as it converts it, so the next sees every known value."""

    def __init__(self) -> None:
        collect = Rule("collect_condition", (ops.Assume,), self._collect_condition)
        super().__init__([collect, fold_numeric_dims, merge_broadcasts, fold_constant, fold_dims])
        self._conditions: list[Condition] = []

    def run(self, graph: Graph) -> Graph:
        graph = super().run(graph)
        return replace(graph, conditions=undecided((*graph.conditions, *self._conditions)))

    def _collect_condition(self, value: Value) -> Value:
        assert isinstance(value.op, ops.Assume)
        condition = value.op.condition
        self._conditions.append(condition.otherwise(f"{value.node.origin}: {condition.reason}"))
        return value.operands[0]
