"""Convolutions with the same windows on the same data, such as the branches of Inception."""

from tensorkiln import ops
from tensorkiln.graph import Graph, RuleLog, Value
from tensorkiln.portable.siblings import combine_siblings


def combine_parallel_conv(graph: Graph, log: RuleLog | None = None) -> Graph:
    return combine_siblings(graph, "combine_parallel_conv", _is_candidate, log)


def _is_candidate(value: Value) -> bool:
    return isinstance(value.op, ops.Conv) and value.operands[1].shape[-2] == 1
