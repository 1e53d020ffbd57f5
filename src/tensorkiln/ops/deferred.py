"""Constants that are computed only when they are read, so that weights are touched once."""

from collections.abc import Iterable
from dataclasses import dataclass

from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Constant, Graph, Op, Value, apply, interpret, unvisited
from tensorkiln.ops.values import constant
from tensorkiln.symbolic import provably_le

_COMPUTED_AT_ONCE = 4096


@dataclass(frozen=True)
class _Recipe:
    """Ops, each with the positions of its operands. Equal recipes make equal constants."""

    steps: tuple[tuple[Op, tuple[int, ...]], ...]

    def value(self) -> Value:
        values: list[Value] = []
        for op, operands in self.steps:
            values.append(apply(op, *(values[at] for at in operands)))
        return values[-1]

    def load(self) -> Array:
        return interpret(Graph((), (self.value(),)), [])[0]


def are_fixed(values: Iterable[Value]) -> bool:
    """Whether they follow from constants alone."""
    return all(
        (x.operands or isinstance(x.op, Constant)) and not (x.op.symbols() or x.op.regions)
        for x in unvisited(values)
    )


def deferred(value: Value) -> Value:
    """A constant if the value follows from constants alone, and else the value as it is."""
    if not are_fixed([value]):
        return value
    recipe = _recipe(value)
    if provably_le(value.type.size, _COMPUTED_AT_ONCE):
        return constant(recipe.load())
    return apply(Constant(value.type, recipe, recipe.load))


def _recipe(value: Value) -> _Recipe:
    """Those of deferred operands are spliced in, so that loading never recurses."""
    graph = Graph((), (value,))
    spliced = {
        node.results[0]: node.op.identity.value()
        for node in graph.nodes
        if isinstance(node.op, Constant) and isinstance(node.op.identity, _Recipe)
    }
    nodes = list(unvisited([graph.copy(lambda op: op, spliced)[value]]))
    places = {node: at for at, node in enumerate(nodes)}
    return _Recipe(tuple((x.op, tuple(places[y.node] for y in x.operands)) for x in nodes))
