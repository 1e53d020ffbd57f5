"""The pointwise work that follows a product, and that nothing else looks into."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.graph import Constant, Graph, Input, Node, Op, Parameter, Value, apply

_LONGEST = 40
_POINTWISE = (ops.Map, ops.Cast, ops.Reshape, ops.Reinterpret)


class Chains:
    def __init__(self, graph: Graph) -> None:
        self._users = graph.users
        self._places = {node: at for at, node in enumerate(graph.nodes)}

    def after(
        self, start: Value, accepts: Callable[[Node, list[Value]], bool] = lambda *_: True
    ) -> list[Value]:
        """`start` and the most pointwise values after it of which only the last is used outside.

        It does not end in a wider type than it could.
        """
        chain, length, waiting = [start], 1, set(self._users[start])
        while len(chain) < _LONGEST and waiting and None not in waiting:
            node = min(filter(None, waiting), key=self._places.__getitem__)
            if not (isinstance(node.op, _POINTWISE) and accepts(node, chain)):
                break
            chain += node.results
            waiting.remove(node)
            widens = chain[-1].dtype.itemsize > chain[length - 1].dtype.itemsize
            length = length if waiting or widens else len(chain)
            waiting.update(self._users[node.results[0]])
        return chain[:length]

    def tail(self, product: Value) -> Tail:
        """The part that treats all rows alike, and so can follow a product of another shape."""
        places, steps, chain = {product: 0}, [], self.after(product, _is_channelwise)
        for value in chain[1:]:
            if isinstance(value.op, ops.Reshape):
                places[value] = places[value.operands[0]]
                continue
            operands = [places[x] if x in places else along_channels(x) for x in value.operands]
            if value.op in (ops.Map("add"), ops.Map("mul")):
                operands.sort(key=lambda x: not isinstance(x, int))
            steps.append((value.op, tuple(x for x in operands if x is not None)))
            places[value] = len(steps)
        return Tail(product, tuple(steps), chain[-1])


@dataclass(frozen=True)
class Tail:
    product: Value
    steps: tuple[tuple[Op, tuple[int | Value, ...]], ...]
    """An operand is a number for each channel, or an earlier result: the product is number 0."""
    end: Value

    @property
    def form(self) -> Hashable:
        """Equal for tails that differ only in their numbers."""
        return tuple(
            (op, *(x if isinstance(x, int) else x.dtype.name for x in operands))
            for op, operands in self.steps
        )


def apply_tails(tails: Sequence[Tail], product: Value) -> Value:
    """The tails have one form, and the channels of `product` are theirs side by side."""
    widths, values = [tail.product.shape[-1] for tail in tails], [product]

    def operand(each: Sequence[int | Value]) -> Value:
        if isinstance(each[0], int):
            return values[each[0]]
        vectors = [x for x in each if isinstance(x, Value)]
        is_one_number = all(ops.literal(x) is not None and x.op == vectors[0].op for x in vectors)
        parts = [ops.broadcast(x, [width]) for x, width in zip(vectors, widths)]
        joined = vectors[0] if is_one_number else ops.deferred(ops.concat(parts, 0))
        return ops.broadcast(joined, product.shape)

    for steps in zip(*(tail.steps for tail in tails)):
        values.append(apply(steps[0][0], *map(operand, zip(*(operands for _, operands in steps)))))
    return values[-1]


def along_channels(value: Value) -> Value | None:
    """The scalar, or the vector along the last axis, that a given value repeats."""
    source = value.operands[0] if isinstance(value.op, ops.Broadcast) else value
    if not is_given(source):
        return None
    if source.type.size == 1:
        return ops.deferred(ops.reshape(source, ()))
    is_vector = source.type.size == source.shape[-1] == value.shape[-1]
    return ops.deferred(ops.reshape(source, value.shape[-1:])) if is_vector else None


def is_given(value: Value) -> bool:
    """Whether it is there before anything is computed."""
    while isinstance(value.op, ops.View):
        (value,) = value.operands
    return isinstance(value.op, Constant | Parameter | Input)


def keeps_channels(value: Value) -> bool:
    return value.rank > 0 and value.shape[-1:] == value.operands[0].shape[-1:]


def _is_channelwise(node: Node, chain: list[Value]) -> bool:
    if isinstance(node.op, ops.Reshape):
        return keeps_channels(node.results[0])
    return all(x in chain or along_channels(x) for x in node.operands)
