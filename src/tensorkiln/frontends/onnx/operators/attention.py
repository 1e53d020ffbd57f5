"""Attention and rotary embedding. ONNX Runtime's variants are built from the same parts."""

from collections.abc import Sequence

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, FLOAT64, INT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import conform, with_shape
from tensorkiln.frontends.formula import Term, joined, number, positions
from tensorkiln.frontends.onnx.reader import dtype_of
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.attention import Attending
from tensorkiln.frontends.shared.shapes import concat
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim


def split_heads(x: Value, heads: Dim) -> Value:
    problem = f"{x.type} cannot be split into {heads} heads"
    require(x.rank == 3 and Condition.at_most(1, heads).decide() is not False, problem)
    whole = conform(x, 2, x.shape[2] // heads * heads, problem)
    return ops.move_axis(ops.reshape(whole, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def merge_heads(x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return ops.reshape(ops.move_axis(x, 1, 2), (batch, length, heads * depth))


def after_past(past: Sequence[Value | None], new: Sequence[Value]) -> list[Value]:
    require(len({x is None for x in past}) == 1, "it needs both the past keys and the past values")
    return [x if old is None else concat(old, x, axis=2) for old, x in zip(past, new)]


@converts("Attention", since=23)
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    valid_keys: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0,
    softmax_precision: int = 1,
) -> list[Value]:
    is_flat = q.rank == 3
    require(q.rank == k.rank == v.rank in (3, 4), "queries, keys and values need rank 3 or 4")
    require(qk_matmul_output_mode in range(4), f"there is no output mode {qk_matmul_output_mode}")
    require(min(left_window_size, right_window_size) >= -1, "a window's size is below -1")
    if is_flat:
        q, k, v = map(split_heads, (q, k, v), (q_num_heads, kv_num_heads, kv_num_heads))
    k, v = after_past((past_key, past_value), (k, v))
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    attend = Attending(scale, softcap, in_doubles=dtype_of(softmax_precision) == FLOAT64)
    offset = number(past_key.shape[2] if past_key else 0)
    if valid_keys is not None:
        require(past_key is None, "nonpad_kv_seqlen does not go with a past")
        valid = (
            Term(with_shape(valid_keys, [batch], "nonpad_kv_seqlen"))
            .to(INT64)
            .reshape(batch, 1, 1, 1)
        )
        attend.allowed.append(positions(keys) < valid)
        offset = valid - queries
    attend.within(
        offset + positions(queries, 1),
        keys,
        left_window_size,
        0 if is_causal else right_window_size,
    )
    if mask is not None:
        require(mask.rank, "the mask has no axis for the keys")
        mask = ops.assume(mask, Condition.at_most(mask.shape[-1], keys), "the mask is too long")
        fill = ops.constant(-np.inf if mask.dtype.kind == "f" else 0, mask.dtype)
        whole = Term(ops.pad(mask, mask.rank - 1, 0, keys - mask.shape[-1], fill))
        (attend.allowed if mask.dtype == BOOL else attend.biases).append(whole)
    result, stages = attend(q, k, v)
    return [merge_heads(result) if is_flat else result, k, v, stages[qk_matmul_output_mode]]


@converts("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    places: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = x if x.rank == 4 else split_heads(x, num_heads)
    half = (rotary_embedding_dim or heads.shape[3]) // 2
    tables = (each if places is None else ops.gather(each, [places]) for each in (cos, sin))
    cos, sin = (
        with_shape(each, (None, None, half), "the caches, at the positions,") for each in tables
    )
    result = rotated(heads, cos, sin, interleaved)
    return result if x.rank == 4 else merge_heads(result)


def rotated(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """[batch, heads, length, depth], by angles that are [batch, length, pairs]."""
    half, depth = cos.shape[2], x.shape[3]
    x = ops.assume(x, Condition.at_most(2 * half, depth), "it rotates more than a head has")
    by_pair = (*x.shape[:3], half)
    c, s = (
        Term(ops.move_axis(ops.reshape(each, (1, *each.shape)), 0, 1)).spread(by_pair)
        for each in (cos, sin)
    )
    a, b = (
        Term(x).part(3, at if interleaved else at * half, half, 2 if interleaved else 1)
        for at in (0, 1)
    )
    parts = [a * c - b * s, a * s + b * c]
    if interleaved:
        parts = [
            joined([each.reshape(*by_pair, 1) for each in parts], -1).reshape(
                *x.shape[:3], 2 * half
            )
        ]
    return joined([*parts, Term(x).part(3, 2 * half, depth - 2 * half)], 3).value
