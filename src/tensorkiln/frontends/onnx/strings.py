"""Strings are numbered, so a model can move, compare and look them up, but not look inside."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT64
from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.onnx.containers import Coded, Item, tensor
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value

_MOVING = {
    *("Compress", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Reshape"),
    *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"),
    "ArrayFeatureExtractor",
}
_MEASURING = {"Equal", "Shape", "Size"}


def is_text(item: Item | None) -> bool:
    return isinstance(item, Coded) and item.keys is None


def table_of(data: Any, scope: Scope) -> Value | Coded:
    """A constant from an array, or from an attribute's strings, floats or ints."""
    if not isinstance(data, np.ndarray):
        sample = next(iter(data), 0) if isinstance(data, list | tuple) else data
        kind = (
            object if isinstance(sample, str) else FLOAT32 if isinstance(sample, float) else INT64
        )
        data = np.array(data, kind)
    if data.dtype != object:
        return ops.constant(data)
    codes = [scope.vocabulary.setdefault(each, len(scope.vocabulary)) for each in data.flat]
    return Coded(ops.constant(np.array(codes, INT64).reshape(data.shape)))


def numbers_of(item: Item) -> Value:
    return item.tensor if isinstance(item, Coded) and is_text(item) else tensor(item)


def like(model: Item, numbers: Value) -> Value | Coded:
    return Coded(numbers) if is_text(model) else numbers


def on_numbers(
    operator: str,
    convert: Callable[[Sequence[Item | None]], list[Item]],
    operands: Sequence[Item | None],
) -> list[Item]:
    """For an operator that has no converter for strings, but gets some."""
    if operator not in _MOVING | _MEASURING:
        raise UnsupportedError(
            "it cannot take strings or maps. Export the model without this step."
        )
    results = convert([x and numbers_of(x) for x in operands])
    return results if operator in _MEASURING else [Coded(tensor(x)) for x in results]
