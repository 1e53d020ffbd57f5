"""A graph is its inputs and outputs; the nodes are whatever the outputs depend on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from numpy.typing import ArrayLike

from tensorkiln.errors import ModelError, located
from tensorkiln.graph.node import Node, Op, Value, unvisited
from tensorkiln.graph.printer import format_graph
from tensorkiln.graph.signature import Dims, Shapes, constant_for, symbol_values
from tensorkiln.graph.sources import Constant, Input
from tensorkiln.symbolic import Condition, Dim, Symbol


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    output_names: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    name: str = "model"

    @cached_property
    def nodes(self) -> list[Node]:
        """Inputs first, and every node after its operands. Dead nodes are simply not reached."""
        return list(unvisited(self.inputs + self.outputs))

    @cached_property
    def named_inputs(self) -> dict[str, Value]:
        return {value.op.label: value for value in self.inputs if isinstance(value.op, Input)}

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(node.op.symbols() for node in self.nodes))

    @property
    def is_static(self) -> bool:
        return not self.symbols

    def specialize(self, shapes: Shapes | None = None, dims: Dims | None = None) -> Graph:
        """Give the inputs' symbolic sizes values, bounds or other names."""
        types = {name: value.type for name, value in self.named_inputs.items()}
        return self.substitute(symbol_values(types, shapes or {}, dims or {}))

    def freeze(self, constants: Mapping[str, ArrayLike]) -> Graph:
        """Turn inputs into constants. `passes.dynamic_to_static` then folds what follows."""
        types = {name: value.type for name, value in self.named_inputs.items()}
        arrays = {name: constant_for(name, data, types) for name, data in constants.items()}
        graph = self.specialize({name: array.shape for name, array in arrays.items()})
        frozen = {graph.named_inputs[name].node: Constant.of(arrays[name]) for name in arrays}
        return graph._with_ops(frozen)

    def substitute(self, values: Mapping[Symbol, Dim]) -> Graph:
        if not values:
            return self
        conditions = undecided(condition.substitute(values) for condition in self.conditions)
        graph = self._with_ops({node: node.op.substitute(values) for node in self.nodes})
        return replace(graph, conditions=conditions)

    def with_values(self, new: Mapping[Value, Value]) -> Graph:
        """The same interface over other values."""
        inputs = (new[value] for value in self.inputs)
        return replace(
            self,
            inputs=tuple(value for value in inputs if isinstance(value.op, Input)),
            outputs=tuple(new[value] for value in self.outputs),
        )

    def _with_ops(self, ops: Mapping[Node, Op]) -> Graph:
        new: dict[Value, Value] = {}
        for node in self.nodes:
            with located(node.origin):
                rebuilt = node.rebuilt(ops.get(node, node.op), [new[x] for x in node.operands])
            new.update(zip(node.results, rebuilt.results))
        return self.with_values(new)

    def __repr__(self) -> str:
        return format_graph(self)


def undecided(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    """Drop conditions that hold, and raise for one that cannot."""
    verdicts = {condition: condition.decide() for condition in conditions}
    for condition, verdict in verdicts.items():
        if verdict is False:
            raise ModelError(f"{condition.reason} (needs {condition}). Choose other input sizes.")
    return tuple(condition for condition, verdict in verdicts.items() if verdict is None)
