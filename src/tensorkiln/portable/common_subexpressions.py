"""Compute once what is written twice."""

from tensorkiln.graph import Graph, Node, Op, Rule, RuleLog, Value, rewrite, rule


def merge_common_subexpressions(graph: Graph, log: RuleLog | None = None) -> Graph:
    return rewrite(graph, [reusing_equal_nodes()], log)


def reusing_equal_nodes() -> Rule:
    """The rule remembers the nodes that it has seen, so each sweep needs a new one."""
    seen: dict[tuple[Op, tuple[Value, ...]], Node] = {}

    @rule(Op)
    def reuse_equal_node(value: Value) -> tuple[Value, ...] | None:
        first = seen.setdefault((value.op, value.operands), value.node)
        return None if first is value.node else first.results

    return reuse_equal_node
