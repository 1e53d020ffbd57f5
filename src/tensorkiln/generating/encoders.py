"""What follows from the source alone is computed at position 0, and kept in caches from then on."""

from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.generating.caches import keys_in
from tensorkiln.graph import Graph, Input, Node, Value, apply
from tensorkiln.ops.cache import cache
from tensorkiln.symbolic import Dim, Symbol, from_atom, interval, product, symbols_in


def with_encoder_run_once(graph: Graph) -> Graph:
    """The encoder is a loop of one trip or none, and so much of its results is written."""
    _, position, source = graph.inputs
    early = _from_source_alone(graph, source)
    kept = [
        x for x in early if any(not user or user.results[0] not in early for user in graph.users[x])
    ]
    trips, counter = Symbol("trips#0", 0, 1), Symbol("trip#0")
    is_first = apply(
        ops.Bind((trips,), at_most=1), ops.cast(ops.compute("equal", position, 0), INT64)
    )
    inner = apply(Input("arg#0", source.type))
    copied = Graph((source,), tuple(kept)).copy(lambda op: op, {source: inner})
    body = Graph((inner,), tuple(copied[x] for x in kept))
    types = tuple(x.type.with_shape((from_atom(trips), *x.shape)) for x in kept)
    stacks = Node(ops.Loop(body, counter, from_atom(trips), 0, False, types), [source]).results
    keys = keys_in(graph)
    held = {
        x: _kept(stack, f"encoded{at}", x in keys)
        for at, (x, stack) in enumerate(zip(kept, stacks))
    }
    new = graph.with_values(graph.copy(lambda op: op, held))
    return replace(new, bindings=(new.bindings[0], is_first, stacks[0], *new.bindings[1:]))


def _from_source_alone(graph: Graph, source: Value) -> dict[Value, None]:
    early, late = {source: None}, set(graph.inputs) - {source}
    for node in (node for node in graph.nodes if node.results[0] not in graph.inputs):
        is_late = (
            isinstance(node.op, ops.Cache) or node.op.binds or late.intersection(node.operands)
        )
        if is_late or node.op.symbols() - symbols_in(*source.shape):
            late.update(node.results)
        elif any(x in early for x in node.operands):
            early |= dict.fromkeys(node.results)
    del early[source]
    return early


def _kept(stack: Value, label: str, turned: bool) -> Value:
    """The matrices of keys have their positions last."""
    trips, *shape = stack.shape
    features: Dim = shape[-2 if turned else -1] if len(shape) > 1 else 1
    groups = product(shape[:-2])
    if not (len(shape) > 1 and isinstance(features, int) and isinstance(groups, int)):
        stack, groups, features, turned = (
            ops.reshape(stack, (trips, product(shape), 1)),
            1,
            1,
            False,
        )
    rows = ops.move_axis(stack, -1, -2) if turned else stack
    length = rows.shape[-2]
    storage = cache(label, stack.dtype, (groups, int(interval(length)[1]), features), turned)
    written = apply(
        ops.Append(0, turned), storage, ops.reshape(rows, (trips * groups, length, features))
    )
    held = apply(ops.Held(length, features, turned), written)
    return ops.reshape(ops.move_axis(held, 2, 1) if turned else held, shape)
