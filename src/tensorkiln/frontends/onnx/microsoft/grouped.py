"""GroupQueryAttention, which also keeps a generating model's cache of keys and values."""

from typing import Literal

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import one_number, refuse, with_length, with_shape
from tensorkiln.frontends.formula import Term, call, number, positions, taken, where
from tensorkiln.frontends.onnx.microsoft.attention import rotated_at, thirds
from tensorkiln.frontends.onnx.operators.attention import merge_heads, split_heads
from tensorkiln.frontends.onnx.operators.norms import rms_normalization
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.attention import Attending
from tensorkiln.graph import Value, apply
from tensorkiln.symbolic import Dim, maximum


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
    query_lengths: Value | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: Literal["NONE"] = "NONE",
    kv_cache_bit_width: Literal[0] = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: Literal[0] = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    sliding_window_cache: Literal[0] = 0,
    smooth_softmax: int = -1,
    softcap: float = 0,
    v_quant_type: Literal["NONE"] = "NONE",
    scope: Scope,
) -> list[Value]:
    """Each row's tokens follow its own past, which may be shorter than the cache."""
    refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_lengths)
    _require_pairs(key=(k, v), past_key=(past_key, past_value), q_norm_weight=(q_norm, k_norm))
    q, k, v = _in_heads(q, k, v, num_heads, kv_num_heads)
    if q_norm and k_norm:
        q = rms_normalization(q, q_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
        k = rms_normalization(k, k_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)
    batch, _, length, _ = q.shape
    (total,) = scope.sizes(one_number(total_length, "total_sequence_length"), "the total length")
    ends = Term(with_length(last_places, batch, "seqlens_k")).to(INT64).reshape(batch, 1) + 1
    starts = call("max", ends - length, 0)
    own = starts + positions(length)
    if do_rotary:
        require(cos and sin, "do_rotary needs the caches")
        assert cos and sin
        at = _given_places(places, length, total) if places else own
        q = rotated_at(q, at, cos, sin, rotary_interleaved)
        k = k if k.shape[2] == 0 else rotated_at(k, at, cos, sin, rotary_interleaved)
    k, v = (_appended(past, x, starts, total) for past, x in ((past_key, k), (past_value, v)))
    scope.require((ends <= total).value, "seqlens_k goes past total_sequence_length")
    keys, attend = k.shape[2], Attending(scale or None, softcap)
    attend.allowed.append(positions(keys) < ends.reshape(batch, 1, 1, 1))
    window = local_window_size - 1 if local_window_size > 0 else -1
    attend.within(own.reshape(batch, 1, length, 1), keys, window, 0 if causal else -1)
    if scores_bias is not None:
        missing = keys - with_shape(scores_bias, [None] * 4, "the bias").shape[3]
        attend.biases.append(Term(ops.pad(scores_bias, 3, 0, missing, ops.constant(0, q.dtype))))
    if sinks:
        attend.sink = Term(with_shape(sinks, [num_heads], "the sinks")).reshape(num_heads, 1, 1)
    elif smooth_softmax == 1:
        attend.sink = number(0, q.dtype)
    return [merge_heads(attend(q, k, v)[0]), k, v]


def _require_pairs(**pairs: tuple[Value | None, Value | None]) -> None:
    for name, (first, second) in pairs.items():
        require((first is None) == (second is None), f"{name} and the next input go together")


def _in_heads(q: Value, k: Value | None, v: Value | None, heads: int, groups: int) -> list[Value]:
    """Without keys, `q` holds all three. Keys of no tokens mean that the cache has them already."""
    counts = (heads, groups, groups)
    require(min(counts) > 0 and q.rank == 3, f"{q.type} cannot be split into {heads} heads")
    if not (k and v):
        q, k, v = thirds(q, [n * (q.shape[2] // sum(counts)) for n in counts])
    shape = (q.shape[0], 0 if k.shape[1:2] == (0,) else q.shape[1], None)
    parts = q, with_shape(k, shape, "the keys"), with_shape(v, shape, "the values")
    return list(map(split_heads, parts, counts))


def _given_places(places: Value, length: Dim, total: Dim) -> Term:
    """A first prompt, which has no past, counts on from the very first of them."""
    given = Term(with_shape(places, (None, None), "position_ids")).to(INT64)
    counted = taken(given.value, [number(0), number(0)]) + positions(length)
    return where(number(length).equals(total), counted, given)


def _appended(past: Value | None, new: Value, starts: Term, total: Dim) -> Value:
    batch, heads, length, depth = new.shape
    past = with_shape(
        past or ops.full((batch, heads, 0, depth), 0, new.dtype),
        (batch, heads, None, depth),
        "the past",
    )
    size = maximum(past.shape[2], total)
    if length == 0:
        return ops.pad(past, 2, 0, size - past.shape[2], ops.constant(0, new.dtype))
    return apply(ops.Continue(size), past, new, starts.reshape(batch).value)
