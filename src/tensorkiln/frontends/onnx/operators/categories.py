"""The operators of `ai.onnx.ml` that look categories up, and those between tensors and maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT64, Array
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import with_shape
from tensorkiln.frontends.formula import Term, number, taken, where
from tensorkiln.frontends.onnx.containers import Coded, Item
from tensorkiln.frontends.onnx.operators.scores import rows_of
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.onnx.strings import is_text, like, numbers_of, table_of
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value


@converts("ai.onnx.ml.OneHotEncoder", sees="strings")
def one_hot_encoder(
    x: Item,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
    scope: Scope,
) -> Value:
    categories, given = cats_strings if is_text(x) else cats_int64s, numbers_of(x)
    require(categories, "it has no categories of its input's type")
    column = Term(given).to(INT64).reshape(*given.shape, 1)
    hot = column.equals(numbers_of(table_of(categories, scope)))
    if not zeros:
        scope.require(hot.reduce("max", -1).value, "a value is none of the categories")
    return hot.to(FLOAT32).value


@converts("ai.onnx.ml.CategoryMapper", sees="strings")
def category_mapper(
    x: Item,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
    scope: Scope,
) -> Item:
    if is_text(x):
        return _looked_up(x, cats_strings, cats_int64s, default_int64, scope)
    return _looked_up(x, cats_int64s, cats_strings, default_string, scope)


@converts("ai.onnx.ml.LabelEncoder", sees="strings")
def label_encoder_by_position(
    x: Item,
    *,
    classes_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
    scope: Scope,
) -> Item:
    return category_mapper(
        x,
        cats_int64s=list(range(len(classes_strings))),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
        scope=scope,
    )


@converts("ai.onnx.ml.LabelEncoder", since=2, sees="strings")
def label_encoder(
    x: Item,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
    scope: Scope,
) -> Item:
    keys = _given(keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _given(values_floats, values_int64s, values_strings, values_tensor)
    require(len(keys) == len(values) == 1, "it needs one list of keys and one of values")
    by_kind = {"f": default_float, "i": default_int64}
    default = by_kind.get(np.asarray(values[0][:1]).dtype.kind, default_string)
    return _looked_up(
        x, keys[0], values[0], default if default_tensor is None else default_tensor, scope
    )


def _given(*lists: Any) -> list[Any]:
    return [each for each in lists if each is not None and len(each)]


@converts("ai.onnx.ml.ZipMap")
def zip_map(
    x: Value, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Coded:
    """The keys are sorted, as ONNX Runtime gives them."""
    labels: Sequence[Any] = classlabels_strings or classlabels_int64s
    rows = with_shape(rows_of(x), (None, len(labels)), "the scores")
    if (order := sorted(range(len(labels)), key=labels.__getitem__)) != sorted(order):
        rows = ops.gather(rows, [ops.constant(order, INT64)], 1)
    return Coded(rows, tuple(sorted(labels)))


@converts("ai.onnx.ml.DictVectorizer", sees="strings")
def dict_vectorizer(
    x: Item, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Value:
    """The map is a row already, since the model's edge has laid it out."""
    keys = tuple(string_vocabulary or int64_vocabulary)
    require(isinstance(x, Coded) and x.keys == keys, "it needs a map that is an input to it alone")
    assert isinstance(x, Coded)
    return x.tensor


def _looked_up(x: Item, keys: Any, values: Any, default: Any, scope: Scope) -> Item:
    """By bisection. Of equal keys the last counts, and NaN equals NaN."""
    known, results, otherwise = (table_of(each, scope) for each in (keys, values, default))
    given, table = numbers_of(x), numbers_of(results)
    is_alike = is_text(known) == is_text(x) and numbers_of(known).dtype == given.dtype
    require(is_alike, "its keys do not have its input's type")
    require(len(keys) == len(values) > 0, "it needs a value for each key")
    require(numbers_of(otherwise).type.size == 1, "its default must be one value")
    listed, steps = ops.contents(numbers_of(known)), (len(keys) - 1).bit_length()
    order = np.pad(np.argsort(listed, kind="stable"), (0, 2**steps - len(keys)), "edge")
    ranks, rank = ops.ranks(ops.constant(listed[order])), Term(ops.ranks(given))
    at = Term(number(0).spread(given.shape))
    for step in reversed(range(steps)):
        at = where(taken(ranks, [at + 2**step]) <= rank, at + 2**step, at)
    found = taken(ops.constant(ops.contents(table)[order]), [at])
    fill = Term(numbers_of(otherwise)).to(table.dtype).reshape()
    return like(results, where(taken(ranks, [at]).equals(rank), found, fill).value)
