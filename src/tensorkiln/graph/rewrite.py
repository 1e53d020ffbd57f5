"""The rewrite driver: one sweep, operands first, that also visits whatever the rules build."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorkiln.errors import located
from tensorkiln.graph.graph import Graph
from tensorkiln.graph.node import Node, Op, Value, unvisited

Replacement: TypeAlias = Value | tuple[Value, ...] | None


@dataclass(frozen=True)
class Rule:
    name: str
    kinds: tuple[type[Op], ...]
    replace: Callable[[Value], Replacement]
    """Takes a node's first result. Gives what stands for each result, or `None` to leave it."""


def rule(*kinds: type[Op]) -> Callable[[Callable[[Value], Replacement]], Rule]:
    return lambda function: Rule(function.__name__, kinds, function)


class Rewriter:
    """Remembers what it has settled, so a frontend can feed it a graph while that grows."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = tuple(rules)
        self.fired: Counter[str] = Counter()
        self._settled: MutableMapping[Node, tuple[Value, ...]] = {}

    def run(self, graph: Graph) -> Graph:
        return graph.with_values(dict(zip(graph.roots, self.settle(graph.roots))))

    def update(self, op: Op) -> Op:
        """What an op becomes before any rule sees it."""
        return op.with_regions(self.run)

    def settle(self, values: Sequence[Value], origin: str | None = None) -> tuple[Value, ...]:
        """What the values become once no rule applies. New nodes are marked with `origin`."""
        tasks = [self._sweep(values, origin)]
        while tasks:
            if (subtask := next(tasks[-1], None)) is None:
                tasks.pop()
            else:
                tasks.append(self._sweep(*subtask))
        return tuple(map(self._current, values))

    def _sweep(
        self, values: Sequence[Value], origin: str | None
    ) -> Iterator[tuple[Sequence[Value], str | None]]:
        """Yields each replacement to be swept in its turn, where recursion could run out."""
        for old in unvisited(values, self._settled):
            old.origin = old.origin or origin
            with located(old.origin):
                node = old.rebuilt(self.update(old.op), [self._current(x) for x in old.operands])
            results = node.results
            if (replacement := self._first_replacement(node)) is not None:
                yield replacement, node.origin
                results = tuple(map(self._current, replacement))
            self._settled[old] = self._settled[node] = results

    def _current(self, value: Value) -> Value:
        return self._settled[value.node][value.node.results.index(value)]

    def _first_replacement(self, node: Node) -> tuple[Value, ...] | None:
        for each in self.rules:
            if isinstance(node.op, each.kinds) and (found := each.replace(node.results[0])):
                values = found if isinstance(found, tuple) else (found,)
                before, after = [x.type for x in node.results], [x.type for x in values]
                assert before == after or node.op.binds, (
                    f"rule {each.name} turned {before} into {after}"
                )
                self.fired[each.name] += 1
                return values
        return None


def rewrite(graph: Graph, rules: Iterable[Rule]) -> Graph:
    return Rewriter(rules).run(graph)
