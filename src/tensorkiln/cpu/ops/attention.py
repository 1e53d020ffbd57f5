"""Attention on a cache, in two steps, so that threads can share the context of a single row."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Op, TensorType
from tensorkiln.ops import Held
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, ceil_div, one_if_equal

PIECE = 128
"""Fixed, so that the number of threads changes no result."""
LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class Attend(Op):
    """For each piece of the context: the weighted values, the peak score and the weights' sum.

    The queries are [rows, groups, heads in a group, depth], and only one row has several pieces.
    The biases are [heads or 1, rows, length], and outside the limits of each of their rows they
    hide the scores.
    """

    length: Dim
    features: int
    scale: float
    cap: float | None

    def infer(self, queries: TensorType, *_: TensorType) -> TensorType:
        pieces = 1 + (ceil_div(self.length, PIECE) - 1) * one_if_equal(queries.shape[0], 1)
        return queries.with_shape((*queries.shape[:3], pieces, self.features + 2))

    def evaluate(
        self, queries: Array, keys: Array, values: Array, biases: Array, *_: Array
    ) -> Array:
        (rows, groups, heads, depth), (length,) = queries.shape, concrete([self.length])
        keys = Held(length, depth, turned=True).evaluate(keys)
        values = Held(length, self.features, turned=False).evaluate(values)
        scores = np.einsum("rghd,gtd->rght", queries, keys) * self.scale
        scores = scores if self.cap is None else np.tanh(scores) * self.cap
        scores += (
            np.broadcast_to(biases, (groups * heads, rows, length))
            .swapaxes(0, 1)
            .reshape(scores.shape)
        )
        cuts, pieces = np.arange(PIECE, length if rows == 1 else 0, PIECE), []
        for part, summed in zip(np.split(scores, cuts, -1), np.split(values, cuts, 1)):
            weights = np.exp(part - (peak := part.max(-1, keepdims=True, initial=LOWEST)))
            sums = np.einsum("rght,gtf->rghf", weights, summed)
            pieces.append(np.concatenate([sums, peak, weights.sum(-1, keepdims=True)], -1))
        return np.stack(pieces, 3)


@dataclass(frozen=True)
class JoinPieces(Op):
    is_guarded: bool
    """As for `Softmax`."""

    def infer(self, pieces: TensorType) -> TensorType:
        return pieces.with_shape((*pieces.shape[:3], pieces.shape[4] - 2))

    def evaluate(self, pieces: Array) -> Array:
        peaks = pieces[..., -2:-1]
        joined = (pieces * np.exp(peaks - peaks.max(3, keepdims=True))).sum(3)
        total = joined[..., -1:]
        return np.asarray(joined[..., :-2] / np.where(self.is_guarded & (total == 0), 1, total))
