"""The support vector machines of `ai.onnx.ml`, which hold what libsvm has trained."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT32, Array
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import with_shape
from tensorkiln.frontends.formula import Term, call, joined, number, positions, taken, where
from tensorkiln.frontends.onnx.containers import Item
from tensorkiln.frontends.onnx.operators.scores import Transform, labelled, rows_of, transformed
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.activations import sigmoid
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.frontends.shared.reductions import arg_reduce
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim

Kernel: TypeAlias = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]
_LEAST_PROBABILITY, _TOLERANCE, _MOST_SWEEPS = 1e-7, 0.005, 100


@converts("ai.onnx.ml.SVMRegressor")
def regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    kernel_params: Sequence[float] = (0, 0, 0),
    kernel_type: Kernel = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: Transform = "NONE",
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
) -> Value:
    rows = rows_of(x)
    if n_supports:
        rows = _likeness(rows, _matrix(support_vectors, n_supports), kernel_type, kernel_params)
    score = _times(rows, _matrix(coefficients, 1)) + _offsets(rho, 1)
    if one_class:
        return where(score > 0, 1, number(-1, FLOAT32)).value
    return transformed(score.value, post_transform)


@converts("ai.onnx.ml.SVMClassifier")
def classifier(
    x: Value,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Sequence[float],
    kernel_params: Sequence[float] = (0, 0, 0),
    kernel_type: Kernel = "LINEAR",
    post_transform: Transform = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    scope: Scope,
) -> tuple[Item, Value]:
    """Each pair of classes has a score, and gives its vote to the first if that is positive."""
    rows, labels = rows_of(x), classlabels_strings or classlabels_ints
    if not (count := sum(vectors_per_class)):
        scores = votes = _times(rows, _matrix(coefficients, len(labels))) + _offsets(rho, 1)
    else:
        fits = len(vectors_per_class) == len(labels) > 1 and min(vectors_per_class) >= 0
        require(fits, "vectors_per_class needs a count for each of two classes or more")
        likeness = _likeness(rows, _matrix(support_vectors, count), kernel_type, kernel_params)
        scores = _of_pairs(likeness, _matrix(coefficients, len(labels) - 1), vectors_per_class)
        scores += _offsets(rho, pairs := len(labels) * (len(labels) - 1) // 2)
        wins = _between((scores > 0).to(FLOAT32), len(labels))
        votes = wins.reduce("add", 2).reshape(rows.shape[0], len(labels))
        if prob_a or prob_b:
            odds = scores * _offsets(prob_a, pairs) + _offsets(prob_b, pairs)
            chances = Term(sigmoid((-odds).value)).clamp(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            scores = _coupled(_between(chances, len(labels)), scope)
        elif pairs == 1:
            scores = joined([-scores, scores], 1)
    best = arg_reduce("max", votes.value, axis=1, keepdims=0)
    return labelled(best, labels, scope), transformed(scores.value, post_transform)


def _matrix(numbers: Sequence[float], rows: int) -> Array:
    fits = rows > 0 and numbers and len(numbers) % rows == 0
    require(fits, f"{len(numbers)} of its numbers do not make {rows} rows")
    return np.array(numbers, FLOAT32).reshape(rows, -1)


def _offsets(numbers: Sequence[float], count: int) -> Value:
    require(len(numbers) >= count, f"it needs rho, and any prob_a and prob_b, for {count} scores")
    return ops.constant(numbers[:count], FLOAT32)


def _times(rows: Value, vectors: Array) -> Term:
    rows = with_shape(rows, (None, vectors.shape[1]), "the features")
    return Term(matmul(rows, ops.constant(vectors.T)))


def _likeness(rows: Value, vectors: Array, kernel: Kernel, settings: Sequence[float]) -> Value:
    """Distances come from differences, since those from products cancel far from the origin."""
    require(len(settings) == 3, "kernel_params must be gamma, coef0 and the degree")
    (gamma, offset, degree), (count, features) = settings, vectors.shape
    if kernel == "RBF":
        rows = with_shape(rows, (None, features), "the features")
        apart = Term(rows).reshape(rows.shape[0], features, 1) - ops.constant(vectors.T)
        squares = (apart * apart).reduce("add", 1).reshape(rows.shape[0], count)
        return call("exp", squares * -gamma).value
    products = _times(rows, vectors)
    if kernel == "LINEAR":
        return products.value
    moved = products * gamma + offset
    return (call("pow", moved, degree) if kernel == "POLY" else call("tanh", moved)).value


def _of_pairs(likeness: Value, coefficients: Array, counts: Sequence[int]) -> Term:
    """A vector has a coefficient against each other class."""
    require(coefficients.shape[1] == sum(counts), "it needs coefficients for each vector")
    starts, others = np.cumsum([0, *counts]).tolist(), len(counts) - 1
    shares = [
        _times(ops.slice_axis(likeness, 1, start, count), coefficients[:, start : start + count])
        for start, count in zip(starts, counts)
    ]
    (first, second), together = np.triu_indices(len(counts), 1), joined(shares, 1).value
    one, other = first * others + second - 1, second * others + first
    return _picked(together, one) + _picked(together, other)


def _picked(rows: Value, columns: Array) -> Term:
    return taken(rows, [Term(ops.constant(columns))], 1)


def _between(chances: Term, classes: int) -> Term:
    """From those of the first of each pair, [rows, classes, classes] with a diagonal of zeros."""
    (first, second), pairs = np.triu_indices(classes, 1), np.zeros((classes, classes), INT32)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    given, own, other = _picked(chances.value, pairs), positions(classes, 1), positions(classes)
    return where(own < other, given, where(own > other, 1 - given, 0))


def _coupled(wins: Term, scope: Scope) -> Term:
    """The second method of Wu, Lin and Weng (2004). Each row stops where libsvm would."""
    (rows, classes, _), losses = wins.shape, Term(ops.move_axis(wins.value, 1, 2))
    on_diagonal = positions(classes, 1).equals(positions(classes))
    diagonal = (losses * losses).reduce("add", 2)
    settled = scope.settle(where(on_diagonal, diagonal, -(wins * losses)).value, diagonal.value)
    q, diagonal = map(Term, settled)

    def gaps(p: Term) -> Term:
        pull = (q * p.reshape(rows, 1, classes)).reduce("add", 2).reshape(rows, classes)
        return (p * pull).reduce("add", 1) - pull

    def sweep(inner: Scope, _: Dim, state: Sequence[Value]) -> list[Value]:
        is_open = call("abs", gaps(Term(state[1]))).reduce("max", 1) * classes >= _TOLERANCE
        is_open = Term(*inner.settle(is_open.value))

        def improve(_: Scope, at: Dim, held: Sequence[Value]) -> list[Value]:
            p = Term(held[0])
            change = gaps(p).part(1, at) / diagonal.part(1, at).reshape(rows, 1)
            better = where(positions(classes).equals(number(at)), p + change, p) / (change + 1)
            return [where(is_open, better, p).value]

        goes_on = is_open.to(INT32).reduce("add", 0).reshape() > 0
        return [goes_on.value, *inner.loop(classes, state[1:], improve)]

    start = [ops.constant(True), (number(1, FLOAT32) / classes).spread((rows, classes))]
    return Term(scope.loop(_MOST_SWEEPS, start, sweep, exits_early=True)[1])
