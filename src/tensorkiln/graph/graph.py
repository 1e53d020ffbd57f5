"""A graph is its inputs and outputs; the nodes are whatever the outputs depend on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from numpy.typing import ArrayLike

from tensorkiln.base.metadata import Metadata
from tensorkiln.errors import ModelError, OptionError, located
from tensorkiln.graph.node import Node, Op, Value, unvisited
from tensorkiln.graph.printer import format_graph
from tensorkiln.graph.signature import Dims, Shapes, constant_for, symbol_values
from tensorkiln.graph.sources import Constant, Input, Parameter
from tensorkiln.symbolic import Condition, Dim, Symbol


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    output_names: tuple[str, ...] = ()
    """A region has none."""
    conditions: tuple[Condition, ...] = ()
    name: str = "model"
    bindings: tuple[Value, ...] = ()
    """A result of each node that binds symbols. None uses a symbol that a later one binds."""
    quantisation: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    """The scale and the zero point of the inputs and outputs that stand for real numbers."""
    metadata: Metadata = field(default_factory=Metadata)
    rounding: str | None = None
    """For a TFLite model, whose integer arithmetic the nodes spell."""
    precision: str = "float32"
    """What the model itself gives the operands of its products: this or `bfloat16`."""

    @property
    def roots(self) -> tuple[Value, ...]:
        return self.inputs + self.bindings + self.outputs

    @cached_property
    def nodes(self) -> list[Node]:
        """Each after its operands and the binders of its symbols. Dead nodes are not reached."""
        return list(unvisited(self.roots))

    @cached_property
    def users(self) -> dict[Value, list[Node | None]]:
        """Each user once, in order. `None` stands for the graph's outputs."""
        users: dict[Value, list[Node | None]] = {x: [] for n in self.nodes for x in n.results}
        for node in self.nodes:
            for operand in dict.fromkeys(node.operands):
                users[operand].append(node)
        for output in dict.fromkeys(self.outputs):
            users[output].append(None)
        return users

    def all_nodes(self) -> Iterator[Node]:
        """Those of the regions too."""
        for node in self.nodes:
            yield node
            for region in node.op.regions:
                yield from region.all_nodes()

    @cached_property
    def named_inputs(self) -> dict[str, Value]:
        return {value.op.label: value for value in self.inputs if isinstance(value.op, Input)}

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """Those whose values come from outside."""
        used = frozenset[Symbol]().union(*(node.op.symbols() for node in self.nodes))
        return used.difference(*(node.op.binds for node in self.nodes))

    @property
    def is_static(self) -> bool:
        """Whether every size and every step is known without looking at the inputs."""
        return not any(node.is_dynamic for node in self.all_nodes())

    def specialize(self, shapes: Shapes | None = None, dims: Dims | None = None) -> Graph:
        """Give the inputs' symbolic sizes values, bounds or other names."""
        types = {name: value.type for name, value in self.named_inputs.items()}
        return self.substitute(symbol_values(types, shapes or {}, dims or {}))

    def freeze(self, constants: Mapping[str, ArrayLike]) -> Graph:
        """Make inputs or parameters constant. `passes.dynamic_to_static` folds what follows."""
        types = {name: value.type for name, value in self.named_inputs.items()}
        known = types | {op.label: op.infer() for op in self.parameters()}
        arrays = {name: constant_for(name, data, known) for name, data in constants.items()}
        graph = self.specialize({name: arrays[name].shape for name in arrays.keys() & types})
        frozen = {name: Constant.of(array) for name, array in arrays.items()}
        return graph.with_ops(lambda op: _frozen(op, frozen, is_model=True))

    def parameters(self) -> list[Parameter]:
        ops = (node.op for node in self.all_nodes())
        return list(dict.fromkeys(op for op in ops if isinstance(op, Parameter)))

    def substitute(self, values: Mapping[Symbol, Dim]) -> Graph:
        if not values:
            return self
        checked = self.with_conditions(each.substitute(values) for each in self.conditions)
        return checked.with_ops(lambda op: op.substitute(values))

    def with_conditions(self, conditions: Iterable[Condition]) -> Graph:
        """Those that hold are dropped. One that cannot is an error, unless this may never run."""
        verdicts = {condition: condition.decide() for condition in conditions}
        for condition, verdict in verdicts.items():
            if verdict is False and self.output_names:
                raise ModelError(f"{condition.reason} (needs {condition}). Choose other sizes.")
        return replace(self, conditions=tuple(x for x, verdict in verdicts.items() if not verdict))

    def with_values(self, new: Mapping[Value, Value]) -> Graph:
        """The same interface over other values."""
        inputs, bindings = ((new[x] for x in values) for values in (self.inputs, self.bindings))
        return replace(
            self,
            inputs=tuple(value for value in inputs if isinstance(value.op, Input)),
            outputs=tuple(new[value] for value in self.outputs),
            bindings=tuple(value for value in bindings if value.op.binds),
        )

    def with_ops(self, change: Callable[[Op], Op]) -> Graph:
        return self.with_values(self.copy(change))

    def copy(
        self, change: Callable[[Op], Op], given: Mapping[Value, Value] | None = None
    ) -> dict[Value, Value]:
        """What each value becomes when ops are changed, and `given` values are put in."""
        new = dict(given or {})
        for node in unvisited(self.roots, {value.node for value in new}):
            with located(node.origin):
                rebuilt = node.rebuilt(change(node.op), [new[x] for x in node.operands])
            new.update(zip(node.results, rebuilt.results))
        return new

    def __repr__(self) -> str:
        return format_graph(self)


def _frozen(op: Op, constants: Mapping[str, Constant], is_model: bool) -> Op:
    if isinstance(op, Parameter) or (is_model and isinstance(op, Input)):
        frozen = constants.get(op.label, op)
        if frozen.infer() != op.infer():
            raise OptionError(f"{op.label!r} is {op.infer()}, not {frozen.infer()}.")
        return frozen
    return op.with_regions(lambda graph: graph.with_ops(lambda op: _frozen(op, constants, False)))
