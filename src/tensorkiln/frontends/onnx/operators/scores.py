"""What the models of `ai.onnx.ml` share: rows of features, scores and labels."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, DType
from tensorkiln.errors import require
from tensorkiln.frontends.formula import Term, call, taken, where
from tensorkiln.frontends.onnx.containers import Item
from tensorkiln.frontends.onnx.strings import like, numbers_of, table_of
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.activations import sigmoid
from tensorkiln.graph import Value
from tensorkiln.symbolic import product

Transform: TypeAlias = Literal["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"]
_NEARLY_ZERO, _WINITZKI = 1e-7, 0.147


def rows_of(x: Value, dtype: DType = FLOAT32) -> Value:
    """A row of features for each sample. A vector is one sample."""
    shape = (x.shape[0], product(x.shape[1:])) if x.rank > 1 else (1, x.type.size)
    return ops.reshape(ops.cast(x, dtype), shape)


def labelled(best: Value, labels: Sequence[int] | Sequence[str], scope: Scope) -> Item:
    require(labels, "it has no labels")
    table = table_of(labels, scope)
    return like(table, taken(numbers_of(table), [Term(best)]).value)


def transformed(scores: Value, transform: Transform) -> Value:
    match transform:
        case "SOFTMAX":
            return ops.softmax(scores, 1)
        case "LOGISTIC":
            return sigmoid(scores)
        case "SOFTMAX_ZERO":
            counts = call("abs", scores) > _NEARLY_ZERO
            return where(counts, ops.softmax(where(counts, scores, -math.inf).value, 1), 0).value
        case "PROBIT":
            return _probit(Term(scores)).value
    return scores


def _probit(p: Term) -> Term:
    """With Winitzki's approximation of the inverse of erf, as ONNX's own implementations have."""
    x = p * 2 - 1
    logarithm = call("log", (1 - x) * (x + 1))
    middle = logarithm / 2 + 2 / (math.pi * _WINITZKI)
    root = call("sqrt", middle * middle - logarithm / _WINITZKI)
    return call("sign", x) * call("sqrt", call("max", root - middle, 0) * 2)
