"""The rewrite driver: one sweep, operands first, that also visits whatever the rules build."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tensorkiln.errors import OptionError, located
from tensorkiln.graph.graph import Graph
from tensorkiln.graph.node import Node, Op, Value, unvisited

Replacement: TypeAlias = Value | tuple[Value, ...] | None
Renaming: TypeAlias = Mapping[Value, Value]
Plan: TypeAlias = Mapping[Value, Callable[[Renaming], Value]]
"""How to build what stands for a value, given what the values before it have become."""

_DEEPEST = 20_000
"""Replacements of replacements. Only rules that undo each other get this far."""


class Watcher:
    """What some rules have to know of a sweep so far. Each sweep makes its own."""

    def enter(self, graph: Graph) -> None:
        """Called before the sweep goes through a graph or a region."""

    def note(self, old: Node, results: tuple[Value, ...]) -> None:
        """Called with what each node has become."""


class Sharing(Watcher):
    """For rules that would repeat work if they changed a value that has another user."""

    def __init__(self) -> None:
        self.shared: set[Value] = set()

    def enter(self, graph: Graph) -> None:
        self.shared.update(value for value, users in graph.users.items() if len(users) > 1)

    def note(self, old: Node, results: tuple[Value, ...]) -> None:
        self.shared.update(new for value, new in zip(old.results, results) if value in self.shared)


@dataclass(frozen=True)
class Rule:
    name: str
    kinds: tuple[type[Op], ...]
    replace: Callable[..., Replacement] = field(repr=False)
    """Takes a node's first result. Gives what stands for each result, or `None` to leave it."""
    exact: bool = True
    """Whether floating-point results keep every bit."""
    watcher: Callable[[], Watcher] | None = field(default=None, repr=False)
    """If there is one, `replace` takes what it makes before the value."""

    def __call__(self, graph: Graph) -> Graph:
        return rewrite(graph, [self])


def rule(
    *kinds: type[Op], exact: bool = True, watcher: Callable[[], Watcher] | None = None
) -> Callable[[Callable[..., Replacement]], Rule]:
    """Makes a function a rule for the nodes of these kinds."""
    return lambda function: Rule(function.__name__, kinds, function, exact, watcher)


@dataclass(frozen=True)
class RuleLog:
    """Which rules a build has turned off, and how often each of the others has fired."""

    disabled: frozenset[str] = frozenset()
    fired: Counter[str] = field(default_factory=Counter)


class Rewriter:
    """Remembers what it has settled, so a frontend can feed it a graph while that grows."""

    def __init__(self, rules: Iterable[Rule], log: RuleLog | None = None) -> None:
        self.log = log or RuleLog()
        self.rules = tuple(each for each in rules if each.name not in self.log.disabled)
        self._watchers = {make: make() for make in {each.watcher for each in self.rules} if make}
        self._settled: MutableMapping[Node, tuple[Value, ...]] = {}

    def run(self, graph: Graph) -> Graph:
        for watcher in self._watchers.values():
            watcher.enter(graph)
        new = graph.with_values(dict(zip(graph.roots, self.settle(graph.roots))))
        return replace(new, bindings=tuple(filter(None, map(self._binder, graph.bindings))))

    def _binder(self, binding: Value) -> Value | None:
        """A rule may replace only some results of a loop by what goes into it."""
        return next(
            (x for x in self._settled[binding.node] if x.op.binds[:1] == binding.op.binds[:1]), None
        )

    def update(self, op: Op) -> Op:
        """What an op becomes before any rule sees it."""
        return op.with_regions(self.run)

    def settle(self, values: Sequence[Value], origin: str | None = None) -> tuple[Value, ...]:
        """What the values become once no rule applies. New nodes are marked with `origin`."""
        tasks = [self._sweep(values, origin)]
        while tasks:
            if (subtask := next(tasks[-1], None)) is None:
                tasks.pop()
            elif len(tasks) < _DEEPEST:
                tasks.append(self._sweep(*subtask))
            else:
                ((name, _),) = self.log.fired.most_common(1)
                raise OptionError(f"rule {name} never stops. It must not match what it returns.")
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
            for watcher in self._watchers.values():
                watcher.note(old, results)

    def _current(self, value: Value) -> Value:
        return self._settled[value.node][value.node.results.index(value)]

    def _try(self, rule: Rule, value: Value) -> Replacement:
        if rule.watcher:
            return rule.replace(self._watchers[rule.watcher], value)
        return rule.replace(value)

    def _first_replacement(self, node: Node) -> tuple[Value, ...] | None:
        for each in self.rules:
            if isinstance(node.op, each.kinds) and (found := self._try(each, node.results[0])):
                values = found if isinstance(found, tuple) else (found,)
                if not all(isinstance(x, Value) for x in values):
                    raise OptionError(
                        f"rule {each.name} must return a Value or None, not {found!r}."
                    )
                before, after = [x.type for x in node.results], [x.type for x in values]
                if before != after and not node.op.binds:
                    raise OptionError(
                        f"rule {each.name} turned {before} into {after}. It must keep the type."
                    )
                self.log.fired[each.name] += 1
                return values
        return None


def rewrite(graph: Graph, rules: Iterable[Rule], log: RuleLog | None = None) -> Graph:
    return Rewriter(rules, log).run(graph)


def with_replacements(graph: Graph, planner: Callable[[Graph], Plan]) -> Graph:
    """For changes that need a view of the whole graph. Each region gets a plan of its own."""
    plan = planner(graph)
    new: dict[Value, Value] = {}
    known: set[Node] = set()
    for old in graph.nodes:
        if build := plan.get(old.results[0]):
            results: tuple[Value, ...] = (build(new),)
        else:
            op = old.op.with_regions(lambda region: with_replacements(region, planner))
            results = old.rebuilt(op, [new[x] for x in old.operands]).results
        new.update(zip(old.results, results))
        for node in unvisited(results, known):
            node.origin = node.origin or old.origin
            known.add(node)
    return graph.with_values(new)
