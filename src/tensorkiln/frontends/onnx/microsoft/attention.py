"""The attention operators of BERT-style and of generating models."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import one_number, refuse, with_shape
from tensorkiln.frontends.formula import Term, joined, number, positions, taken, where
from tensorkiln.frontends.onnx.microsoft.quantised import matmul_integer_to_float
from tensorkiln.frontends.onnx.operators.attention import (
    after_past,
    merge_heads,
    rotated,
    split_heads,
)
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.attention import Attending
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, maximum


@converts("com.microsoft.Attention")
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    scores_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Value]:
    """`rotary_embedding_dim` means nothing without `do_rotary`."""
    refuse(past_sequence_length=past_length)
    projected = Term(matmul(x, weights))
    parts = thirds((projected + bias if bias else projected).value, qkv_hidden_sizes)
    attend = Attending(scale or None, biases=[Term(scores_bias)] if scores_bias else [])
    return _with_stacked_past(
        attend, parts, num_heads, past, mask, mask_filter_value, unidirectional
    )


@converts("com.microsoft.QAttention")
def quantised_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Value]:
    parts = thirds(
        matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    )
    return _with_stacked_past(
        Attending(scale or None), parts, num_heads, past, mask, mask_filter_value, unidirectional
    )


def thirds(x: Value, sizes: Sequence[Dim] = ()) -> list[Value]:
    require(x.rank and len(sizes) in (0, 3), f"{x.type} does not hold queries, keys and values")
    sizes = sizes or [x.shape[-1] // 3] * 3
    require(all(Condition.at_most(0, n).decide() is not False for n in sizes), "a size is negative")
    x = with_shape(x, (*x.shape[:-1], sum(sizes)), "queries, keys and values")
    return [
        Term(x).part(-1, start, n).value for start, n in zip(accumulate(sizes, initial=0), sizes)
    ]


def _with_stacked_past(
    attend: Attending,
    parts: list[Value],
    heads: int,
    past: Value | None,
    mask: Value | None,
    fill: float,
    is_causal: int,
) -> list[Value]:
    q, k, v = (split_heads(x, heads) for x in parts)
    if past is not None:
        both = Term(with_shape(past, (2, *k.shape[:2], None, k.shape[3]), "the past"))
        k, v = after_past(
            [both.part(0, at).reshape(*both.shape[1:]).value for at in (0, 1)], (k, v)
        )
    if is_causal:
        attend.within(positions(q.shape[2], 1) + (k.shape[2] - q.shape[2]), k.shape[2], -1, 0)
    if mask is not None:
        _hide_padding(attend, q, k.shape[2], mask, fill)
    results = [merge_heads(attend(q, k, v)[0])]
    if k.shape == v.shape:
        results.append(joined([Term(x).reshape(1, *x.shape) for x in (k, v)], 0).value)
    return results


def _hide_future(attend: Attending, queries: Dim, keys: Dim, past: Dim) -> None:
    """The first query stands just after the past. The last sees every key, however many."""
    at = positions(queries, 1)
    attend.within(where(at < queries - 1, at + past, keys), keys, -1, 0)


def _hide_padding(attend: Attending, q: Value, keys: Dim, mask: Value, fill: float) -> None:
    """It is only made unlikely, by `fill`."""
    require(1 <= mask.rank <= 3, f"the mask is {mask.type}")
    if mask.rank == 1:
        seen = _between(ops.cast(mask, INT64), q.shape[0], keys)
    else:
        shape = (mask.shape[0], 1, *[1] * (3 - mask.rank), *mask.shape[1:])
        seen = Term(mask).to(INT64).reshape(*shape) > 0
    attend.biases.append(where(seen, number(0, q.dtype), fill))


def _between(limits: Value, batch: Dim, keys: Dim) -> Term:
    """`limits` holds where each row ends, and may go on with where each starts."""
    (count,), problem = limits.shape, f"the mask {limits.type} needs one or two entries for a row"
    fits = Condition.equal(count, batch) | Condition.equal(count, 2 * batch)
    both = ops.pad(ops.assume(limits, fits, problem), 0, 0, 2 * batch - count, ops.constant(0))
    ends, starts = (Term(both).part(0, at, batch).reshape(batch, 1, 1, 1) for at in (0, batch))
    return (positions(keys) < ends) & (positions(keys) >= starts)


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    scores_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beams: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Value]:
    """Keys and values of rank 4 are split into heads already, and have their bias."""
    refuse(past_sequence_length=past_length, cache_indirection=beams)
    parts = [q, k, v] if k and v else [q, *_unpacked(k, 2)] if k else _unpacked(q, 3)
    if bias is not None:
        widths = [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[-1] for x in parts]
        parts = [
            (Term(x) + b).value if x.rank == 3 else x for x, b in zip(parts, thirds(bias, widths))
        ]
    q, k, v = (x if x.rank == 4 else split_heads(x, num_heads) for x in parts)
    k, v = after_past((past_key, past_value), (k, v))
    attend = Attending(scale or None, biases=[Term(scores_bias)] if scores_bias else [])
    if unidirectional:
        _hide_future(attend, q.shape[2], k.shape[2], past_key.shape[2] if past_key else 0)
    if mask is not None:
        _hide_padding(attend, q, k.shape[2], mask, mask_filter_value)
    return [merge_heads(attend(q, k, v)[0]), k, v]


def _unpacked(x: Value, count: int) -> list[Value]:
    batch, length, heads, _, depth = (
        x := with_shape(x, (None, None, None, count, None), "a packed input")
    ).shape
    return [Term(x).part(3, at).reshape(batch, length, heads * depth).value for at in range(count)]


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """A single position is that of the first token."""
    refuse(scale=scale != 1)
    pairs = with_shape(cos, (None, rotary_embedding_dim // 2 or None), "the cache").shape[1]
    require(x.rank in (3, 4), f"it cannot rotate {x.type}")
    heads = x if x.rank == 4 else split_heads(x, num_heads or x.shape[2] // maximum(2 * pairs, 1))
    at = Term(places).to(INT64)
    if places.rank < 2 or places.type.size == 1:
        at = Term(one_number(at.value, "the position")).reshape(1, 1) + positions(heads.shape[2])
    result = rotated_at(heads, at, cos, sin, interleaved)
    return result if x.rank == 4 else merge_heads(result)


def rotated_at(x: Value, places: Term, cos: Value, sin: Value, interleaved: int) -> Value:
    cos, sin = (
        with_shape(taken(each, [places]).value, [None] * 3, "the angles") for each in (cos, sin)
    )
    return rotated(x, cos, sin, interleaved)
