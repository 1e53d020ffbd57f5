"""Compute once what is written twice."""

from tensorkiln.graph import Node, Op, Value, Watcher, rule, rule_pass


class _Seen(Watcher):
    def __init__(self) -> None:
        self.nodes: dict[tuple[Op, tuple[Value, ...]], Node] = {}


@rule(Op, watcher=_Seen)
def reuse_equal_node(seen: _Seen, value: Value) -> tuple[Value, ...] | None:
    first = seen.nodes.setdefault((value.op, value.operands), value.node)
    return None if first is value.node else first.results


merge_common_subexpressions = rule_pass(
    "merge_common_subexpressions", "compute once what is written twice", [reuse_equal_node]
)
