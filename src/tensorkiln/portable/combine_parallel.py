"""Products of one operand with several weights become one product, with their pointwise tails.

Examples are the projections to queries, keys and values, and the branches of Inception.
Each user reads its share of the result in place. A branch stays apart if that would take a copy, or
a kernel for work that could have been its own epilogue.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial

from tensorkiln import ops
from tensorkiln.graph import (
    Graph,
    GraphPass,
    Pass,
    PassContext,
    Plan,
    Renaming,
    RuleLog,
    Value,
    apply,
    rewrite,
    with_replacements,
)
from tensorkiln.portable.rules.views import drop_unchanged, join_adjacent_slices
from tensorkiln.portable.tails import Chains, Tail, apply_tails, is_given
from tensorkiln.symbolic import Dim, Shape

_TIDYING = (join_adjacent_slices, drop_unchanged)


def _combining(name: str, summary: str, accepts: Callable[[Value], bool]) -> GraphPass:
    """The accepted products have their columns on the last axis of the result."""

    def run(graph: Graph, context: PassContext) -> Graph:
        combined = with_replacements(graph, partial(plan, context.log))
        return rewrite(combined, _TIDYING, context.log) if context.log.fired[name] else graph

    def plan(log: RuleLog, graph: Graph) -> Plan:
        builders: dict[Value, Callable[[Renaming], Value]] = {}
        for tails in (tails for tails in _siblings(graph, accepts) if len(tails) > 1):
            log.fired[name] += 1
            builders |= _Combined(tails).plan()
        return builders

    return Pass(name, run, summary, rules=_TIDYING)


COMBINE_PARALLEL = (
    _combining(
        "combine_parallel_dense",
        "make one dense product of several with the same input",
        lambda value: isinstance(value.op, ops.Dense | ops.BlockDense),
    ),
    _combining(
        "combine_parallel_conv",
        "make one convolution of several with the same input",
        lambda value: isinstance(value.op, ops.Conv) and value.operands[1].shape[-2] == 1,
    ),
    _combining(
        "combine_parallel_batch_matmul",
        "make one batched product of several with the same input",
        lambda value: isinstance(value.op, ops.BatchMatmul),
    ),
)


def _siblings(graph: Graph, accepts: Callable[[Value], bool]) -> Iterator[list[Tail]]:
    chains = Chains(graph)
    groups: defaultdict[Hashable, list[Tail]] = defaultdict(list)
    for product in (node.results[0] for node in graph.nodes):
        if accepts(product) and is_given(product.operands[1]):
            tail = chains.tail(product)
            groups[product.op, product.operands[0], tail.form].append(tail)
    for tails in groups.values():
        yield [tail for tail in tails if _is_read_in_place(graph, tail.end)]
        yield from _neighbours_in_concats(graph, {tail.end: tail for tail in tails})


def _is_read_in_place(graph: Graph, value: Value) -> bool:
    absorbing = (ops.Map, ops.Cast, ops.Concat)
    return all(user and not isinstance(user.op, absorbing) for user in graph.users[value])


def _neighbours_in_concats(graph: Graph, tails: dict[Value, Tail]) -> Iterator[list[Tail]]:
    for node in dict.fromkeys(graph.users[end][0] for end in tails):
        if node and node.op == ops.Concat(node.results[0].rank - 1):
            run: list[Tail] = []
            for part in node.operands:
                if part in tails and len(graph.users[part]) == node.operands.count(part) == 1:
                    run.append(tails[part])
                else:
                    yield run
                    run = []
            yield run


class _Combined:
    def __init__(self, tails: list[Tail]) -> None:
        self._tails = tails
        self._result, self._reshaped = cache(self._build), cache(ops.reshape)

    def plan(self) -> Plan:
        builders = {}
        start: Dim = 0
        for tail in self._tails:
            builders[tail.end] = partial(self._share, start, tail.end.shape)
            start += tail.end.shape[-1]
        return builders

    def _share(self, start: Dim, shape: Shape, new: Renaming) -> Value:
        result = self._result(new[self._tails[0].product.operands[0]])
        whole = self._reshaped(result, (*shape[:-1], result.shape[-1]))
        return ops.slice_axis(whole, len(shape) - 1, start, shape[-1])

    def _build(self, data: Value) -> Value:
        op = self._tails[0].product.op
        joined = (
            ops.deferred(ops.concat(parts, 0 if isinstance(op, ops.Blocked) else parts[0].rank - 1))
            for parts in zip(*(tail.product.operands[1:] for tail in self._tails))
        )
        return apply_tails(self._tails, apply(op, data, *joined))
