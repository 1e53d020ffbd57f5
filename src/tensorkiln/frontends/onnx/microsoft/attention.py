"""The attention operators of BERT-style and of generating models."""

from collections.abc import Sequence
from itertools import accumulate

from tensorkiln import ops
from tensorkiln.dtypes import INT64
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import one_number, with_shape
from tensorkiln.frontends.formula import Term, call, joined, number, positions, taken, where
from tensorkiln.frontends.onnx.microsoft.quantised import matmul_integer_to_float
from tensorkiln.frontends.onnx.operators.attention import (
    Attending,
    after_past,
    merge_heads,
    rotated,
    split_heads,
)
from tensorkiln.frontends.onnx.operators.norms import rms_normalization
from tensorkiln.frontends.onnx.operators.products import matmul
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, maximum


def _refuse(**options: object) -> None:
    if chosen := [name for name, is_on in options.items() if is_on]:
        raise UnsupportedError(f"{chosen[0]} is not supported. Export the model without it.")


@converts("com.microsoft.Attention")
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    scores_bias: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Value]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = Term(matmul(x, weights))
    parts = _thirds((projected + bias if bias else projected).value, qkv_hidden_sizes)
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
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Value]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = _thirds(
        matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    )
    return _with_stacked_past(
        Attending(scale or None), parts, num_heads, past, mask, mask_filter_value, unidirectional
    )


def _thirds(x: Value, sizes: Sequence[Dim] = ()) -> list[Value]:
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
    _hide(attend, q, k.shape[2], mask, fill, is_causal)
    results = [merge_heads(attend(q, k, v)[0])]
    if k.shape == v.shape:
        results.append(joined([Term(x).reshape(1, *x.shape) for x in (k, v)], 0).value)
    return results


def _hide(
    attend: Attending, q: Value, keys: Dim, mask: Value | None, fill: float, is_causal: int
) -> None:
    """Padding is only made unlikely, by `fill`. The future is out of the question."""
    batch, _, queries, _ = q.shape
    if is_causal:
        attend.within(positions(queries, 1) + (keys - queries), keys, -1, 0)
    if mask is None:
        return
    require(1 <= mask.rank <= 3, f"the mask is {mask.type}")
    given = Term(mask).to(INT64)
    if mask.rank > 1:
        seen = given.reshape(mask.shape[0], 1, *[1] * (3 - mask.rank), *mask.shape[1:]) > 0
    else:
        has_starts = mask.shape[0] == 2 * batch
        given = Term(with_shape(given.value, [batch * (1 + has_starts)], "the mask"))
        seen = positions(keys) < given.part(0, 0, batch).reshape(batch, 1, 1, 1)
        if has_starts:
            seen &= positions(keys) >= given.part(0, batch, batch).reshape(batch, 1, 1, 1)
    attend.biases.append(where(seen, number(0, q.dtype), fill))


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
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Value]:
    """Keys and values of rank 4 are split into heads already, and have their bias."""
    parts = [q, k, v] if k and v else [q, *_unpacked(k, 2)] if k else _unpacked(q, 3)
    if bias is not None:
        widths = [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[-1] for x in parts]
        parts = [
            (Term(x) + b).value if x.rank == 3 else x for x, b in zip(parts, _thirds(bias, widths))
        ]
    q, k, v = (x if x.rank == 4 else split_heads(x, num_heads) for x in parts)
    k, v = after_past((past_key, past_value), (k, v))
    attend = Attending(scale or None, biases=[Term(scores_bias)] if scores_bias else [])
    _hide(attend, q, k.shape[2], mask, mask_filter_value, unidirectional)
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
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """A single position is that of the first token."""
    _refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    pairs = with_shape(cos, (None, rotary_embedding_dim // 2 or None), "the cache").shape[1]
    require(x.rank in (3, 4), f"it cannot rotate {x.type}")
    heads = x if x.rank == 4 else split_heads(x, num_heads or x.shape[2] // maximum(2 * pairs, 1))
    at = Term(places).to(INT64)
    at = at.reshape(1, 1) + positions(heads.shape[2]) if places.type.size == 1 else at
    result = _rotated_at(heads, at, cos, sin, interleaved)
    return result if x.rank == 4 else merge_heads(result)


def _rotated_at(x: Value, places: Term, cos: Value, sin: Value, interleaved: int) -> Value:
    cos, sin = (
        with_shape(taken(each, [places]).value, [None] * 3, "the angles") for each in (cos, sin)
    )
    return rotated(x, cos, sin, interleaved)


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    places: Value | None = None,
    scores_bias: Value | None = None,
    sinks: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm: Value | None = None,
    k_norm: Value | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
    scope: Scope,
) -> list[Value]:
    """Each row's tokens follow its own past, which may be shorter than the cache."""
    _refuse(a_quantised_cache=k_scale or v_scale, qk_output=qk_output)
    counts = (num_heads, kv_num_heads, kv_num_heads)
    require(min(counts) > 0 and q.rank == 3, f"{q.type} cannot be split into {num_heads} heads")
    parts = (q, k, v) if k and v else _thirds(q, [n * (q.shape[2] // sum(counts)) for n in counts])
    q, k, v = map(split_heads, parts, counts)
    if q_norm and k_norm:
        q, k = (
            rms_normalization(*pair, epsilon=qk_norm_epsilon) for pair in ((q, q_norm), (k, k_norm))
        )
    batch, _, length, _ = q.shape
    flat = with_shape(ops.reshape(last_places, [last_places.type.size]), [batch], "the lengths")
    ends = Term(flat).to(INT64).reshape(batch, 1) + 1
    starts = call("max", ends - length, 0)
    own = starts + positions(length)
    if do_rotary:
        require(cos and sin, "do_rotary needs the caches")
        assert cos and sin
        q, k = (
            _rotated_at(x, Term(places) if places else own, cos, sin, rotary_interleaved)
            for x in (q, k)
        )
    (total,) = scope.sizes(one_number(total_length, "total_sequence_length"), "the total length")
    k, v = (_appended(past, x, starts, total) for past, x in ((past_key, k), (past_value, v)))
    scope.require((ends <= total).value, "seqlens_k goes past total_sequence_length")
    keys, attend = k.shape[2], Attending(scale or None, softcap)
    attend.allowed.append(positions(keys) < ends.reshape(batch, 1, 1, 1))
    window = local_window_size - 1 if local_window_size > 0 else -1
    attend.within(own.reshape(batch, 1, length, 1), keys, window, 0 if causal else -1)
    if scores_bias is not None:
        scores_bias = with_shape(scores_bias, [None] * 4, "the bias")
        attend.biases.append(
            Term(ops.pad(scores_bias, 3, 0, keys - scores_bias.shape[3], ops.constant(0, q.dtype)))
        )
    if sinks or smooth_softmax == 1:
        attend.sink = (
            Term(with_shape(sinks, [num_heads], "the sinks")).reshape(num_heads, 1, 1)
            if sinks
            else number(0, q.dtype)
        )
    return [merge_heads(attend(q, k, v)[0]), k, v]


def _appended(past: Value | None, new: Value, starts: Term, total: Dim) -> Value:
    batch, heads, length, depth = new.shape
    past = with_shape(
        past or ops.full((batch, heads, 0, depth), 0, new.dtype),
        (batch, heads, None, depth),
        "the past",
    )
    size, zero = maximum(past.shape[2], total), ops.constant(0, new.dtype)
    offsets = positions(size) - starts.reshape(batch, 1, 1)
    added = taken(new, [positions(batch, 2), positions(heads, 1), offsets.clamp(0, length - 1)])
    offsets = offsets.reshape(batch, 1, size, 1)
    kept = ops.pad(past, 2, 0, size - past.shape[2], zero)
    return where(offsets < 0, kept, where(offsets < length, added, 0)).value
