"""Finds a softmax between two products, with whatever pointwise work the model does on scores."""

from functools import cache

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, FLOAT32
from tensorkiln.cuda.ops import MOST_FEATURES, CoreAttention, Scoring
from tensorkiln.graph import Graph, PassContext, Value, apply, graph_pass, rewrite, rule
from tensorkiln.portable.attention import weights_in
from tensorkiln.portable.layers import unscaled

_MOST_STEPS = 12


@graph_pass("run attention without storing its scores", optional=False, exact=False)
def find_attention(graph: Graph, _: PassContext) -> Graph:
    return rewrite(graph, [attention])


@rule(ops.BatchMatmul, exact=False)
def attention(value: Value) -> Value | None:
    left, values = value.operands
    if not ((weights := weights_in(left)) and (product := _product_in(weights.operands[0]))):
        return None
    assert isinstance(weights.op, ops.Softmax)
    (queries, a), (keys, b) = map(_without_factors, product.operands)
    features = (queries.shape[-1], values.shape[-1])
    fits = all(isinstance(x, int) and 0 < x <= MOST_FEATURES for x in features)
    if not fits or product.shape[-2:] != left.shape[-2:]:
        return None
    scoring, others = _scoring(weights.operands[0], product)
    result = apply(
        CoreAttention(a * b, scoring, weights.op.is_guarded),
        queries,
        ops.move_axis(keys, keys.rank - 1, -2),
        ops.reshape(values, (*product.shape[:-2], *values.shape[-2:])),
        *others,
    )
    return ops.reshape(result, value.shape)


def _is_pointwise(value: Value) -> bool:
    return isinstance(value.op, ops.Map | ops.Reshape) and value.dtype in (FLOAT32, BOOL)


def _product_in(scores: Value) -> Value | None:
    level = [scores]
    for _ in range(_MOST_STEPS):
        if products := [x for x in level if isinstance(x.op, ops.BatchMatmul)]:
            return products[0] if products[0].dtype == FLOAT32 else None
        level = list(dict.fromkeys(x for y in filter(_is_pointwise, level) for x in y.operands))
    return None


def _scoring(scores: Value, product: Value) -> tuple[Scoring, list[Value]]:
    """The steps from the product to the scores, and the other tensors that they read."""
    steps: list[tuple[str, tuple[int, ...]]] = []
    others: list[Value] = []

    @cache
    def follows(value: Value, most: int) -> bool:
        is_near = most > 0 and _is_pointwise(value)
        return value is product or (is_near and any(follows(x, most - 1) for x in value.operands))

    @cache
    def place(value: Value) -> int:
        if value is product:
            return 0
        if not follows(value, _MOST_STEPS):
            others.append(ops.reshape(value, product.shape))
            return -len(others)
        if not isinstance(value.op, ops.Map):
            return place(value.operands[0])
        steps.append((value.op.function, tuple(map(place, value.operands))))
        return len(steps)

    place(scores)
    return Scoring(tuple(steps)), others


def _without_factors(value: Value) -> tuple[Value, float]:
    """Scaling the scores in place of an operand spares a copy of that."""
    source, views = ops.behind_views(value)
    plain, factor = unscaled(source)
    return (value, 1.0) if plain is source else (ops.through_views(plain, views), factor)
