"""Compute once what is written twice."""

from tensorkiln.graph import Graph, Node, Op, Value, rewrite, rule


def merge_common_subexpressions(graph: Graph) -> Graph:
    seen: dict[tuple[Op, tuple[Value, ...]], Node] = {}

    @rule(Op)
    def reuse_equal_node(value: Value) -> tuple[Value, ...] | None:
        first = seen.setdefault((value.op, value.operands), value.node)
        return None if first is value.node else first.results

    return rewrite(graph, [reuse_equal_node])
