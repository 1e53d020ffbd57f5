"""Batched products with the same left operand."""

from tensorkiln import ops
from tensorkiln.graph import Graph, RuleLog, Value
from tensorkiln.portable.siblings import combine_siblings


def combine_parallel_batch_matmul(graph: Graph, log: RuleLog | None = None) -> Graph:
    return combine_siblings(graph, "combine_parallel_batch_matmul", _is_candidate, log)


def _is_candidate(value: Value) -> bool:
    return isinstance(value.op, ops.BatchMatmul)
