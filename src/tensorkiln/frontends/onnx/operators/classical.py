"""The numeric operators of `ai.onnx.ml`: linear models, and what prepares their features."""

from collections.abc import Sequence
from math import isnan
from typing import Literal

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, is_float
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, with_shape
from tensorkiln.frontends.formula import Term, call, number, where
from tensorkiln.frontends.onnx.containers import Item
from tensorkiln.frontends.onnx.operators.scores import Transform, labelled, rows_of, transformed
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.frontends.shared.reductions import arg_reduce
from tensorkiln.frontends.shared.shapes import concat
from tensorkiln.graph import Value


@converts("ai.onnx.ml.Scaler")
def scaler(x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Value:
    data = Term(x if is_float(x.dtype) else ops.cast(x, FLOAT32))
    shift, factor = (_by_feature(each, data.value) for each in (offset, scale))
    return ((data - shift) * factor).to(FLOAT32).value


@converts("ai.onnx.ml.Normalizer")
def normalizer(x: Value, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Value:
    """MAX divides by the largest magnitude, as scikit-learn does."""
    rows = Term(rows_of(x))
    if norm == "L2":
        size = call("sqrt", (rows * rows).reduce("add", 1))
    else:
        size = call("abs", rows).reduce("add" if norm == "L1" else "max", 1)
    return (rows / where(size.equals(0), 1, size)).reshape(*x.shape).value


@converts("ai.onnx.ml.Binarizer")
def binarizer(x: Value, *, threshold: float = 0) -> Value:
    return (Term(x if is_float(x.dtype) else ops.cast(x, FLOAT32)) > threshold).to(x.dtype).value


@converts("ai.onnx.ml.Imputer")
def imputer(
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0,
    replaced_value_int64: int = 0,
) -> Value:
    by_floats = imputed_value_floats, replaced_value_float
    fills, gap = by_floats if is_float(x.dtype) else (imputed_value_int64s, replaced_value_int64)
    require(fills, f"it has no values to impute into {x.type}")
    is_gap = ~Term(x).equals(x) if isnan(gap) else Term(x).equals(gap)
    return where(is_gap, _by_feature(fills, x), x).value


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Value, indices: Value) -> Value:
    """A vector gives a matrix of one row."""
    require(x.rank, "it needs an axis of features")
    rows = ops.reshape(x, (1, *x.shape)) if x.rank == 1 else x
    return ops.gather(rows, [ops.reshape(indices, [indices.type.size])], rows.rank - 1)


@converts("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(first: Value, *others: Value, inputdimensions: Sequence[int] = ()) -> Value:
    """Each input is cut to its width, or padded with zeros."""
    fits = len(inputdimensions) == 1 + len(others) and min(inputdimensions) >= 0
    require(fits, "inputdimensions needs a width for each input")
    parts = (
        ops.pad(rows, 1, 0, width - rows.shape[1], ops.constant(0, FLOAT32))
        for rows, width in zip(map(rows_of, (first, *others)), inputdimensions)
    )
    return concat(*parts, axis=1)


@converts("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    post_transform: Transform = "NONE",
    targets: int = 1,
) -> Value:
    return transformed(_scores(x, coefficients, intercepts, targets), post_transform)


@converts("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: Transform = "NONE",
    scope: Scope,
) -> tuple[Item, Value]:
    """`multi_class` tells how it was trained. One score for two classes is that of the second."""
    labels = classlabels_strings or classlabels_ints
    rows, classes = len(intercepts) or len(labels), len(labels)
    require(classes == max(rows, 2), f"it has {classes} labels for {rows} scores")
    scores = _scores(x, coefficients, intercepts, rows)
    scores = concat(ops.compute("neg", scores), scores, axis=1) if rows == 1 else scores
    best = arg_reduce("max", scores, axis=1, keepdims=0)
    return labelled(best, labels, scope), transformed(scores, post_transform)


def _by_feature(numbers: Sequence[float], x: Value) -> Value:
    array = np.array(numbers).astype(x.dtype)
    return broadcast_to(ops.constant(array.reshape(()) if array.size == 1 else array), x.shape)


def _scores(
    x: Value, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Value:
    fits = count > 0 and len(coefficients) % count == 0 and len(intercepts) in (0, count)
    require(fits and coefficients, f"its coefficients and intercepts do not give {count} scores")
    weights = np.array(coefficients, FLOAT32).reshape(count, -1).T
    rows = with_shape(rows_of(x), (None, len(weights)), "the features")
    bias = ops.constant(intercepts, FLOAT32) if intercepts else number(0, FLOAT32)
    return (Term(matmul(rows, ops.constant(weights))) + bias).value
