"""Gives attention on a cache a kernel that reads the cache where it lies, and only what counts.

Which positions count is found from the mask when the model runs, once for all layers. That covers
the causal limit, sliding windows and any other mask alike.
"""

from functools import partial, reduce

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT32
from tensorkiln.cpu.ops.attention import Attend, JoinPieces
from tensorkiln.graph import Graph, PassContext, Value, apply, graph_pass, rewrite, rule
from tensorkiln.portable.attention import (
    HIDING,
    any_index,
    cached_in,
    scores_in,
    source_behind,
    weights_in,
)
from tensorkiln.portable.common_subexpressions import reuse_equal_node
from tensorkiln.portable.rules import views
from tensorkiln.symbolic import Dim, product, symbols_in


@graph_pass(
    "run attention on a cache without copying it, and skip what its mask hides", exact=False
)
def attend_in_place(graph: Graph, context: PassContext) -> Graph:
    if not any(isinstance(node.op, ops.Cache) for node in graph.nodes):
        return graph
    return rewrite(rewrite(graph, [attend_to_cache], context.log), [*views.RULES, reuse_equal_node])


@rule(ops.BatchMatmul, exact=False)
def attend_to_cache(value: Value) -> Value | None:
    values, weights = cached_in(value.operands[1], turned=False), weights_in(value.operands[0])
    if not (values and weights and (scores := scores_in(weights.operands[0]))):
        return None
    queries, keys = scores.product.operands[0], cached_in(scores.product.operands[1], turned=True)
    assert keys and isinstance(weights.op, ops.Softmax) and isinstance(values.held.op, ops.Held)
    (rows, length), heads, groups = (
        weights.shape[-2:],
        product(weights.shape[:-2]),
        keys.held.shape[0],
    )
    fits = isinstance(heads, int) and heads % groups == 0 and groups == values.held.shape[0]
    if not (
        fits and values.factor == 1 and all(x.shape[-2:] == (rows, length) for x in scores.biases)
    ):
        return None
    by_row = ops.move_axis(ops.reshape(queries, (heads, rows, queries.shape[-1])), 1, 0)
    bias = _sum_of(list(map(_by_head, scores.biases)), rows, length)
    op = Attend(length, values.held.op.features, scores.scale * keys.factor, scores.cap)
    pieces = apply(
        op,
        ops.reshape(by_row, (rows, groups, heads // groups, queries.shape[-1])),
        *(each.held.operands[0] for each in (keys, values)),
        bias,
        *_limits(bias),
    )
    joined = ops.reshape(
        apply(JoinPieces(weights.op.is_guarded), pieces), (rows, heads, op.features)
    )
    return ops.reshape(ops.move_axis(joined, 0, 1), value.shape)


def _by_head(bias: Value) -> Value:
    """[heads, rows, length], with one head if all are the same."""
    bias = ops.reshape(bias, (product(bias.shape[:-2]), *bias.shape[-2:]))
    at = any_index(bias)
    differs = symbols_in(at[0]) & symbols_in(*source_behind(bias, at)[1])
    return bias if differs else ops.slice_axis(bias, 0, 0, 1)


def _sum_of(biases: list[Value], rows: Dim, length: Dim) -> Value:
    shape = next((x.shape for x in biases if x.shape[0] != 1), (1, rows, length))
    spread = [ops.broadcast(x, shape) for x in biases] or [ops.full(shape, 0, FLOAT32)]
    return reduce(partial(ops.compute, "add"), spread)


def _limits(bias: Value) -> tuple[Value, Value]:
    """The first position of each row that is not hidden, and the one after the last."""
    floor = ops.compute("add", ops.reduce("greater_of", bias, [2]), HIDING)
    is_hidden = ops.compute("less", bias, ops.broadcast(floor, bias.shape))
    places = ops.cast(ops.iota(bias.shape, 2), INT32)
    firsts = ops.compute("select", is_hidden, bias.shape[2], places)
    ends = ops.compute("select", is_hidden, 0, ops.compute("add", places, 1))
    return ops.reduce("min", firsts, [2]), ops.reduce("max", ends, [2])
