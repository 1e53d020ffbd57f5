"""The ways to cut a model's kernels into chains, between the fastest and the smallest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.cpu.chains.chain import Chain
from tensorkiln.cpu.chains.layers import Layer, anchor_in, scratch_of, work_of
from tensorkiln.graph import Graph, Node, Value
from tensorkiln.ops.movement import concrete

_LONGEST = 12


@dataclass(frozen=True)
class Chaining:
    chains: tuple[Chain, ...] = ()
    peak: int = 0
    """An estimate of the workspace. Only the planner knows how far images can overlap."""
    slowdown: float = 0
    """The share of the time that it adds, likewise."""

    def applied(self, graph: Graph) -> Graph:
        ends = {each.result: each for each in self.chains}
        new: dict[Value, Value] = {}
        for node in graph.nodes:
            chain = ends.get(node.results[0])
            op, operands = (chain.fused(), chain.operands) if chain else (node.op, node.operands)
            new.update(zip(node.results, node.rebuilt(op, [new[x] for x in operands]).results))
        return graph.with_values(new)


def chainings(graph: Graph, holds_io: bool, overlaps: bool) -> list[Chaining]:
    """The fastest first, and each smaller than the one before.

    `holds_io` counts the inputs and outputs. `overlaps` expects results to run into their operands.
    """
    steps = [node for node in graph.nodes if node.operands]
    is_plain = graph.is_static and all(isinstance(node.op, ops.Fused) for node in steps)
    if not (is_plain and any(map(anchor_in, steps))):
        return [Chaining()]
    room, work = _Room(graph, steps, holds_io, overlaps), sum(map(work_of, steps)) or 1
    layers, best = list(map(Layer.of, steps)), [[Chaining()]]
    for end in range(len(steps)):
        found = [_then(x, room.for_step(end)) for x in best[end]]
        for chain in _ending(layers[: end + 1], graph):
            start, delay = end + 1 - len(chain.layers), sum(x.delay for x in chain.layers) / work
            peak = room.for_chain(chain, start, end)
            found += [_then(x, peak, (chain,), delay) for x in best[start]]
        best.append(_unbeaten(found))
    return best[-1]


def _then(x: Chaining, peak: int, chains: tuple[Chain, ...] = (), delay: float = 0) -> Chaining:
    return Chaining((*x.chains, *chains), max(x.peak, peak), x.slowdown + delay)


def _ending(layers: Sequence[Layer | None], graph: Graph) -> Iterator[Chain]:
    run: list[Layer] = []
    for layer in reversed(layers[-_LONGEST:]):
        if layer is None:
            return
        run = [layer, *run]
        if len(run) > 1:
            if not (chain := Chain.of(run, graph.users)):
                return
            yield chain


def _unbeaten(found: list[Chaining]) -> list[Chaining]:
    kept: list[Chaining] = []
    for each in sorted(found, key=lambda x: (x.slowdown, x.peak)):
        if not kept or each.peak < kept[-1].peak:
            kept.append(each)
    return kept


class _Room:
    """The bytes in use while some steps run."""

    def __init__(self, graph: Graph, steps: list[Node], holds_io: bool, overlaps: bool) -> None:
        self._steps, self._overlaps = steps, overlaps
        time: dict[Node | None, int] = {node: at for at, node in enumerate(steps)}
        values = (*graph.inputs, *(node.results[0] for node in steps))
        self._lives = {
            x: (
                time.get(x.node, -1),
                max((time.get(y, len(steps)) for y in graph.users[x]), default=0),
            )
            for x in values
            if holds_io or x not in (*graph.inputs, *graph.outputs)
        }

    def for_step(self, at: int) -> int:
        node = self._steps[at]
        assert isinstance(node.op, ops.Fused)
        leads = {node.operands[each]: 0 for each in node.op.overwritable}
        if self._overlaps and anchor_in(node):
            leads[node.operands[0]] = max(_size(node.results[0]) - _size(node.operands[0]), 0)
        return self._around(at, at, leads) + scratch_of(node)

    def for_chain(self, chain: Chain, start: int, end: int) -> int:
        held = (x for x in chain.operands if self._overlaps and x in self._lives)
        leads = {x: lead for x in held if (lead := chain.lead(x)) is not None}
        scratch = max(scratch_of(each.node) for each in chain.layers)
        return self._around(start, end, leads) + chain.ring_bytes + scratch

    def _around(self, start: int, end: int, leads: dict[Value, int]) -> int:
        alive = [x for x, (first, last) in self._lives.items() if first < start <= last]
        result = self._steps[end].results[0]
        own = _size(result) if result in self._lives else 0
        dying = (x for x in alive if x in leads and self._lives[x][1] <= end)
        return sum(map(_size, alive)) + min([own, *(max(leads[x], own - _size(x)) for x in dying)])


def _size(value: Value) -> int:
    return concrete([value.type.nbytes])[0]
