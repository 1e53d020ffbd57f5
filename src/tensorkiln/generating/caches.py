"""Turns each pair of a `past` input and a `present` output into a cache that stays in place."""

from dataclasses import replace
from functools import partial

from tensorkiln import ops
from tensorkiln.errors import UnsupportedError
from tensorkiln.graph import Graph, Input, Renaming, Value, apply, unvisited, with_replacements
from tensorkiln.ops.cache import cache
from tensorkiln.ops.movement import concrete
from tensorkiln.portable.attention import any_index, source_behind, weights_in
from tensorkiln.symbolic import Dim, product, symbols_in

NOT_FOUND = (
    "A cache is an input with 'past' or 'cache' in its name, to which the model adds positions to "
    "make an output, such as 'present.0.key'. The inputs are: {}. Export the model with its past "
    "keys and values."
)


def with_caches(graph: Graph, position: Dim, context: int) -> Graph:
    """Only the logits remain as an output."""
    pasts = [x for x in graph.inputs if symbols_in(position) <= symbols_in(*x.shape)]
    presents, keys = _presents(graph, pasts, position), keys_in(graph)
    plan = {
        x: partial(_in_place, x, f"cache{at}", context, turned=x in keys)
        for at, x in enumerate(presents)
    }
    names = graph.output_names
    logits = graph.outputs[next((at for at, name in enumerate(names) if "logits" in name), 0)]
    inputs = tuple(x for x in graph.inputs if x not in pasts)
    step = with_replacements(replace(graph, inputs=inputs, outputs=(logits,)), lambda _: plan)
    for op in (x.op for x in step.nodes if isinstance(x.op, Input) and x.results[0] in pasts):
        raise UnsupportedError(
            f"the model does more with {op.label!r} than add positions to it. "
            + NOT_FOUND.format(", ".join(graph.named_inputs))
        )
    return step


def keys_in(graph: Graph) -> set[Value]:
    """The right operands of the products that make scores, and what those are views of."""
    products = (x for x in graph.nodes if isinstance(x.op, ops.BatchMatmul))
    rights = [x.operands[1] for x in products if not weights_in(x.operands[0])]
    return {*rights, *(source_behind(x, any_index(x))[0] for x in rights)}


def _presents(graph: Graph, pasts: list[Value], position: Dim) -> list[Value]:
    """An output may also be several of them, stacked, and may be in a narrower type."""
    found: dict[Value, None] = {}
    waiting = list(graph.outputs)
    while waiting:
        match value := waiting.pop():
            case Value(ops.Concat(axis), [past, _]) if past.shape[axis] == position:
                sources = {x.results[0] for x in unvisited([past]) if not _is_moving(x.results[0])}
                if len(sources) == 1 and sources <= set(pasts):
                    found[value] = None
            case Value(ops.Concat() | ops.Reshape() | ops.Cast(), parts):
                waiting += parts
    return list(reversed(found))


def _is_moving(value: Value) -> bool:
    return isinstance(value.op, ops.Reshape | ops.Slice | ops.Cast)


def _in_place(present: Value, label: str, context: int, new: Renaming, *, turned: bool) -> Value:
    assert isinstance(present.op, ops.Concat)
    (past, added), axis = present.operands, present.op.axis
    groups, features = concrete([product(added.shape[:axis]), product(added.shape[axis + 1 :])])
    rows = ops.reshape(new[added], (groups, added.shape[axis], features))
    storage = cache(label, rows.dtype, (groups, context, features), turned)
    written = apply(ops.Append(past.shape[axis], turned), storage, rows)
    return ops.reshape(
        apply(ops.Held(present.shape[axis], features, turned), written), present.shape
    )
