"""A cache holds its keys turned, as a CPU multiplies them. Tensor cores take them like values."""

from functools import partial

from tensorkiln import ops
from tensorkiln.graph import (
    Graph,
    PassContext,
    Plan,
    Renaming,
    Value,
    apply,
    graph_pass,
    with_replacements,
)
from tensorkiln.ops.cache import PANEL, cache
from tensorkiln.ops.movement import concrete


@graph_pass("keep the features of a cached key together", optional=False)
def keys_by_position(graph: Graph, _: PassContext) -> Graph:
    return with_replacements(graph, _plan)


def _plan(graph: Graph) -> Plan:
    plan = {}
    for value in (node.results[0] for node in graph.nodes):
        match value:
            case Value(ops.Held(turned=True), [Value(ops.Append(), [storage, _]) as written]):
                is_alone = len(graph.users[written]) == len(graph.users[storage]) == 1
                if is_alone and isinstance(storage.op, ops.Cache):
                    plan[value] = partial(_unturned, value, written, storage.op)
    return plan


def _unturned(held: Value, written: Value, old: ops.Cache, new: Renaming) -> Value:
    assert isinstance(held.op, ops.Held) and isinstance(written.op, ops.Append)
    groups, panels, features, _ = concrete(old.type.shape)
    storage = cache(old.label, held.dtype, (groups, panels * PANEL, features), turned=False)
    appended = apply(ops.Append(written.op.start, turned=False), storage, new[written.operands[1]])
    return apply(ops.Held(held.op.length, features, turned=False), appended)
