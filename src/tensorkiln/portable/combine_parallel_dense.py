"""Dense products of the same rows, such as the projections to queries, keys and values."""

from tensorkiln import ops
from tensorkiln.graph import Graph, RuleLog, Value
from tensorkiln.portable.siblings import combine_siblings


def combine_parallel_dense(graph: Graph, log: RuleLog | None = None) -> Graph:
    return combine_siblings(graph, "combine_parallel_dense", _is_candidate, log)


def _is_candidate(value: Value) -> bool:
    return isinstance(value.op, ops.Dense)
