"""Python's lists and `None` for a model's sequences and optionals. See `tensorkiln.ports`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.base.ports import PRESENT, SHAPES
from tensorkiln.errors import InputError
from tensorkiln.runtime.feeds import as_array
from tensorkiln.runtime.manifest import TensorInfo


def gathered(tensors: Sequence[TensorInfo]) -> tuple[TensorInfo, ...]:
    """What the file has for these tensors of the library's."""
    names = {info.name: info for info in tensors}
    found = []
    for info in (info for info in tensors if not info.name.endswith((SHAPES, PRESENT))):
        if table := names.get(info.name + SHAPES):
            info = replace(info, shape=("?",) * int(table.shape[1]), is_sequence=True)
        found.append(replace(info, is_optional=info.name + PRESENT in names))
    return tuple(found)


def packed(inputs: Sequence[TensorInfo], feeds: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(feeds, Mapping):
        return feeds
    tensors = dict(feeds)
    for info in (info for info in inputs if info.is_optional or info.name in feeds):
        if info.is_optional:
            tensors[info.name + PRESENT] = feeds.get(info.name) is not None
            if not tensors[info.name + PRESENT]:
                zeros = np.zeros([x if isinstance(x, int) else 1 for x in info.shape], info.dtype)
                tensors[info.name] = [] if info.is_sequence else zeros
        if info.is_sequence:
            tensors[info.name], tensors[info.name + SHAPES] = _flat(info, tensors[info.name])
    return tensors


def _flat(info: TensorInfo, items: Any) -> tuple[Array, Array]:
    if not isinstance(items, list | tuple):
        raise InputError(f"input {info.name!r} is a sequence. Pass a list of arrays.")
    arrays = [as_array(info, each, any_rank=True) for each in items]
    shapes = np.full((len(arrays), len(info.shape)), -1, np.int64)
    for row, array in zip(shapes, arrays):
        if array.ndim > len(row):
            raise InputError(
                f"input {info.name!r} holds arrays of rank {len(row)}, not {array.ndim}."
            )
        row[: array.ndim] = array.shape
    return np.concatenate([np.empty(0, info.dtype), *(x.ravel() for x in arrays)]), shapes


def unpacked(outputs: Sequence[TensorInfo], tensors: Mapping[str, Array]) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for info in outputs:
        if info.is_optional and not tensors[info.name + PRESENT]:
            results[info.name] = None
        elif info.is_sequence:
            shapes = [row[row >= 0] for row in tensors[info.name + SHAPES]]
            pieces = np.split(
                tensors[info.name], np.cumsum(list(map(math.prod, shapes)), dtype=int)
            )
            results[info.name] = [piece.reshape(shape) for piece, shape in zip(pieces, shapes)]
        else:
            results[info.name] = tensors[info.name]
    return results
