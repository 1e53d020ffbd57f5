"""When each layer of a chain makes which line, and how many lines have to be kept."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from tensorkiln import ops
from tensorkiln.cpu.chains.layers import Layer, Reach
from tensorkiln.cpu.ops.direct import Lines
from tensorkiln.graph import Graph, Input, Node, Value, apply
from tensorkiln.ops.movement import concrete


@dataclass(frozen=True)
class Chain:
    layers: Sequence[Layer]
    lines: Mapping[Value, Lines]
    """For each layer's result."""

    @staticmethod
    def of(layers: Sequence[Layer], users: Mapping[Value, Sequence[Node | None]]) -> "Chain | None":
        """From the last layer backwards, each makes its lines as late as its readers allow."""
        by_node = {each.node: each for each in layers}
        times = {layers[-1].node: (Fraction(1), Fraction(0))}
        kept = {layers[-1].node: 0}
        for layer in reversed(layers[:-1]):
            (image,) = layer.node.results
            readers = [by_node.get(user) if user else None for user in users[image]]
            if not (layer.gives_lines and all(x and image in x.reaches for x in readers)):
                return None
            reads = [(*times[x.node], reach) for x in readers if x for reach in x.reaches[image]]
            if len(periods := {period / reach.stride for period, _, reach in reads}) != 1:
                return None
            (period,) = periods
            delay = min(start - reach.after * period for _, start, reach in reads)
            times[layer.node] = period, delay
            ahead = max((start - delay) // period + reach.before for _, start, reach in reads)
            kept[layer.node] = min(ahead + 1, layer.count)
        scale = math.lcm(*(period.denominator for period, _ in times.values()))
        first = min(delay for _, delay in times.values())
        lines = {
            node.results[0]: Lines(
                by_node[node].count, int(period * scale), int((delay - first) * scale), kept[node]
            )
            for node, (period, delay) in times.items()
        }
        return Chain(layers, lines)

    @property
    def result(self) -> Value:
        return self.layers[-1].node.results[0]

    @property
    def operands(self) -> list[Value]:
        given = (x for each in self.layers for x in each.node.operands if x not in self.lines)
        return list(dict.fromkeys(given))

    @property
    def ring_bytes(self) -> int:
        return sum(lines.kept * _line_bytes(x) for x, lines in self.lines.items() if lines.kept)

    def lead(self, x: Value) -> int | None:
        """The most by which the written part of the result ends past the lines of `x` to come."""
        readers = [each for each in self.layers if x in each.node.operands]
        if not all(x in each.reaches for each in readers):
            return None
        last, (total,) = self.lines[self.result], concrete([self.result.type.nbytes])
        is_in_lines = self.layers[-1].gives_lines
        leads = [0]
        for line in range(last.count) if is_in_lines else [0]:
            tick = last.delay + line * last.period
            needed = min(
                self._next(each, x, reach, tick) for each in readers for reach in each.reaches[x]
            )
            written = (line + 1) * total // last.count if is_in_lines else total
            leads.append(written - needed * _line_bytes(x))
        return max(leads)

    def _next(self, layer: Layer, x: Value, reach: Reach, tick: int) -> int:
        """The first line of `x` that is still to be read, while the last layer works."""
        lines = self.lines[layer.node.results[0]]
        own = max((tick - lines.delay) // lines.period + (layer is not self.layers[-1]), 0)
        (height,) = concrete(x.shape[1:2])
        return (
            height if own >= lines.count else min(max(own * reach.stride - reach.before, 0), height)
        )

    def fused(self) -> ops.Fused:
        operands = self.operands
        inside = {x: apply(Input(f"x_{at}", x.type)) for at, x in enumerate(operands)}
        leads = tuple(
            (at, x) for at, each in enumerate(operands) if (x := self.lead(each)) is not None
        )
        for node in (each.node for each in self.layers):
            assert isinstance(node.op, ops.Fused)
            body, (result,) = node.op.body, node.results
            new = body.copy(
                lambda op: op, dict(zip(body.inputs, (inside[x] for x in node.operands)))
            )
            lines = replace(self.lines[result], leads=leads if result is self.result else ())
            (inside[result],) = Node(lines, [new[body.outputs[0]]], node.origin).results
        return ops.Fused(Graph(tuple(inside[x] for x in operands), (inside[self.result],)))


def _line_bytes(image: Value) -> int:
    return concrete([image.type.nbytes // image.shape[1]])[0]
