"""Writing new positions into a past whose length may depend on data."""

from tensorkiln import ops
from tensorkiln.graph import Graph, PassContext, Value, graph_pass, rewrite, rule


@rule(ops.Continue)
def continue_at_the_end(value: Value) -> Value | None:
    past, new, starts = value.operands
    fits = value.shape[2] == past.shape[2] + new.shape[2] and ops.is_known(starts)
    is_at_end = fits and all(each == past.shape[2] for each in ops.contents(starts).tolist())
    return ops.concat([past, new], 2) if is_at_end else None


@rule(ops.Continue)
def continue_anywhere(value: Value) -> Value:
    (past, new, starts), shape = value.operands, value.shape
    firsts = ops.broadcast(ops.reshape(starts, (shape[0], 1, 1)), shape[:3])
    offsets, length = ops.compute("sub", ops.iota(shape[:3], 2), firsts), new.shape[2]
    inside = ops.compute("min", ops.compute("max", offsets, 0), length - 1)
    added = ops.gather(new, [ops.iota(shape[:3], 0), ops.iota(shape[:3], 1), inside])
    kept = ops.pad(past, 2, 0, shape[2] - past.shape[2], ops.constant(0, new.dtype))
    before, within = (
        ops.broadcast(ops.reshape(ops.compute("less", offsets, end), (*shape[:3], 1)), shape)
        for end in (0, length)
    )
    return ops.compute("select", before, kept, ops.compute("select", within, added, 0))


@graph_pass("write the update of a cache that is an input as a copy", optional=False)
def spell_continuations(graph: Graph, _: PassContext) -> Graph:
    has_any = any(isinstance(node.op, ops.Continue) for node in graph.all_nodes())
    return rewrite(graph, [continue_anywhere]) if has_any else graph
