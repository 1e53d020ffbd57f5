"""Matrix products and attention."""

from typing import Any

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, FLOAT64
from tensorkiln.frontends.conventions import broadcast_to, common_shape, refuse
from tensorkiln.frontends.formula import Term, call, positions
from tensorkiln.frontends.pytorch.numbers import check
from tensorkiln.frontends.pytorch.operators.pointwise import scaled
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.attention import Attending
from tensorkiln.frontends.shared.matrices import determinant
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, Shape, maximum, minimum, product

converts("mm bmm matmul dot mv")(matmul)
converts("_linalg_det")(lambda x, *, scope: [determinant(x, scope=scope)])


@converts("_linalg_slogdet")
def sign_and_logarithm(x: Value, *, scope: Scope) -> list[Term]:
    whole = Term(determinant(ops.cast(x, FLOAT64), scope=scope))
    return [call("sign", whole), call("log", call("abs", whole))]


@converts("linear")
def linear(x: Value, weight: Value, bias: Value | None) -> Term:
    products = Term(matmul(x, ops.move_axis(weight, 0, -1)))
    return products + bias if bias else products


@converts("addmm baddbmm", sees="promoted")
def add_product(bias: Term, a: Term, b: Term, beta: Term, alpha: Term) -> Term:
    """A `beta` of 0 leaves the bias out, with any NaN in it."""
    products = scaled(Term(matmul(a.value, b.value)), alpha)
    return products if ops.literal(beta.value) == 0 else products + scaled(bias, beta)


@converts("_grouped_mm transformers.grouped_mm_fallback")
def grouped_product(
    x: Value,
    weights: Value,
    ends: Value | None,
    bias: Value | None = None,
    *_: object,
    scope: Scope,
) -> Value:
    """Each matrix takes the rows up to its end. Any rows after the last are zeros."""
    refuse(**{"a bias": bias, "this form": (x.rank, weights.rank) != (2, 3) or not ends})
    assert ends
    start: Dim = 0
    rows, parts = x.shape[0], []
    for at, given in enumerate(scope.sizes(ends, "the offsets")):
        check(scope, Condition.at_most(start, given), "the offsets are not in ascending order")
        check(scope, Condition.at_most(given, rows), "an offset is beyond the last row")
        own = ops.slice_axis(x, 0, start, maximum(minimum(given, rows) - start, 0))
        parts.append(matmul(own, Term(weights).part(0, at).reshape(*weights.shape[1:]).value))
        start = given
    whole = ops.concat(parts, 0)
    return ops.pad(whole, 0, 0, rows - whole.shape[0], ops.constant(0, x.dtype))


@converts("scaled_dot_product_attention")
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    _: bool = False,
    *,
    shape: Shape,
) -> Value:
    """It is computed on four axes, of which the second has the heads."""
    refuse(dropout=dropout)
    *leading, heads = shape[:-2] or (1,)

    def on_four_axes(x: Value, own_heads: Dim | None = None) -> Value:
        last = (1, 1, 1, *x.shape)[-3:]
        last = (own_heads or last[0], *last[1:])
        is_shared = product(x.shape[:-3]) == 1 and x is mask
        if len(leading) != 1 and not is_shared:
            x = broadcast_to(x, (*leading, *last))
        elif not is_shared:
            return broadcast_to(x, (leading[0], *last))
        return ops.reshape(x, (product(x.shape[:-3]), *last))

    attending, groups = Attending(scale), common_shape(k.shape[-3:-2], v.shape[-3:-2], (1,))[0]
    if mask is not None:
        (attending.allowed if mask.dtype == BOOL else attending.biases).append(
            Term(on_four_axes(mask))
        )
    if is_causal:
        attending.within(positions(q.shape[-2], 1), k.shape[-2], -1, 0)
    result, _stages = attending(
        on_four_axes(q, heads), on_four_axes(k, groups), on_four_axes(v, groups)
    )
    return ops.reshape(result, shape)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def attention_on_a_cpu(
    q: Value,
    k: Value,
    v: Value,
    dropout: float,
    is_causal: bool,
    mask: Value | None,
    scale: float | None,
    *,
    shape: Shape,
) -> list[Value]:
    return [attention(q, k, v, mask, dropout, is_causal, scale, shape=shape)]


@converts("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def attention_on_a_gpu(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    _: bool,
    dropout: float,
    is_causal: bool,
    *others: Any,
    shape: Shape,
) -> list[Value]:
    return [attention(q, k, v, mask, dropout, is_causal, others[-1], shape=shape)]


@converts("_scaled_dot_product_flash_attention")
def flash_attention(
    q: Value,
    k: Value,
    v: Value,
    dropout: float,
    is_causal: bool,
    _: bool,
    scale: float | None,
    *,
    shape: Shape,
) -> list[Value]:
    refuse(**{"a causal mask that is not square": is_causal and q.shape[-2] != k.shape[-2]})
    return [attention(q, k, v, None, dropout, is_causal, scale, shape=shape)]
