"""Features of token sequences."""

from collections.abc import Sequence

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT64, Array
from tensorkiln.errors import require
from tensorkiln.frontends.formula import Term, call, joined, total
from tensorkiln.frontends.onnx.containers import Item
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.onnx.strings import is_text, numbers_of, table_of
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import maximum, product

_MOST_SKIPS = 256


@converts("TfIdfVectorizer", sees="strings")
def tf_idf_vectorizer(
    text: Item,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
    scope: Scope,
) -> Value:
    """Each gram of the pool is compared with the text at each position."""
    x, words = numbers_of(text), table_of(pool_strings if is_text(text) else pool_int64s, scope)
    require(
        x.rank in (1, 2) and mode in ("TF", "IDF", "TFIDF"), f"it cannot take {mode} of {x.type}"
    )
    require(max_skip_count in range(_MOST_SKIPS), f"max_skip_count is {max_skip_count}")
    pools = np.split(ops.contents(numbers_of(words)), ngram_counts[1:])
    require(not any(len(pool) % n for n, pool in enumerate(pools, 1)), "ngram_counts cuts a gram")
    rows, by_length = product(x.shape[:-1]), []
    tokens = Term(x).to(INT64).reshape(rows, 1, x.shape[-1])
    for n, pool in enumerate(pools, 1):
        skips = (
            range(max_skip_count + 1 if n > 1 else 1)
            if min_gram_length <= n <= max_gram_length
            else ()
        )
        zeros = Term(ops.full((rows, len(pool) // n, 1), 0, FLOAT32))
        by_length.append(
            total([zeros, *(_counts(tokens, pool.reshape(-1, n), skip + 1) for skip in skips)])
        )
    counts, places = joined(by_length, 1), np.array(ngram_indexes, INT64)
    fits = (
        counts.shape[1] == len(places) > 0
        and places.min() >= 0
        and len(weights) in (0, len(places))
    )
    require(fits, "it needs an index and a weight for each gram")
    counts = call("min", counts, 1) if mode == "IDF" else counts
    if weights and mode != "TF":
        counts *= ops.constant(np.array(weights, FLOAT32)[:, None])
    blank = ops.full((int(places.max()) + 1, rows), 0, FLOAT32)
    columns = ops.move_axis(counts.reshape(rows, len(places)).value, 0, 1)
    result = ops.move_axis(ops.scatter(blank, [ops.constant(places)], columns, "add"), 0, 1)
    return ops.reshape(result, (*x.shape[:-1], result.shape[-1]))


def _counts(tokens: Term, grams: Array, step: int) -> Term:
    starts = maximum(tokens.shape[-1] - (grams.shape[1] - 1) * step, 0)
    seen = (tokens.part(2, at * step, starts) for at in range(grams.shape[1]))
    agreeing = (x.equals(ops.constant(each[:, None])).to(FLOAT32) for x, each in zip(seen, grams.T))
    return total(agreeing).equals(grams.shape[1]).to(FLOAT32).reduce("add", 2)
