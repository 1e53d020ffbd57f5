"""Between Python's lists, `None`, strings and dicts, and a library's tensors. See `base.ports`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import INT64, Array
from tensorkiln.base.ports import PRESENT, SHAPES, Ports
from tensorkiln.errors import InputError
from tensorkiln.runtime.feeds import as_array
from tensorkiln.runtime.manifest import TensorInfo

_TEXT = np.dtype(object)


def gathered(tensors: Sequence[TensorInfo], ports: Ports) -> tuple[TensorInfo, ...]:
    """What the file has for these tensors of the library's."""
    names = {info.name: info for info in tensors}
    found = []
    for info in (info for info in tensors if not info.name.endswith((SHAPES, PRESENT))):
        if table := names.get(info.name + SHAPES):
            info = replace(info, shape=("?",) * int(table.shape[1]), is_sequence=True)
        if info.name in ports.texts:
            info = replace(info, dtype=_TEXT)
        if info.name in ports.keys:
            info = replace(info, keys=tuple(ports.keys[info.name]))
        found.append(replace(info, is_optional=info.name + PRESENT in names))
    return tuple(found)


class Words:
    """A model's strings. One that it does not know gets a further number, which lasts for a run."""

    def __init__(self, known: Sequence[str]) -> None:
        self._known, self._numbers = np.array(known, _TEXT), {x: at for at, x in enumerate(known)}
        self._new: dict[str, int] = {}

    def afresh(self) -> "Words":
        words = object.__new__(Words)
        words._known, words._numbers, words._new = self._known, self._numbers, {}
        return words

    def numbers(self, name: str, data: Any) -> Array:
        texts = np.asarray(data, _TEXT)
        found = [self._number(name, each) for each in texts.flat]
        return np.array(found, INT64).reshape(texts.shape)

    def strings(self, numbers: Array) -> Array:
        table = np.append(self._known, np.array([*self._new], _TEXT)) if self._new else self._known
        return table[numbers.reshape(-1)].reshape(numbers.shape)

    def _number(self, name: str, text: object) -> int:
        """A table with gaps has NaN or `None` among its strings, which count as they print."""
        if isinstance(text, bytes):
            text = text.decode(errors="replace")
        elif not (isinstance(text, str) or text is None or text != text):
            raise InputError(f"{name!r} must hold strings, not {type(text).__name__}.")
        if (number := self._numbers.get(text := str(text))) is None:
            return self._new.setdefault(text, len(self._numbers) + len(self._new))
        return number


def packed(
    inputs: Sequence[TensorInfo], feeds: Mapping[str, Any], words: Words
) -> Mapping[str, Any]:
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
        elif info.dtype is _TEXT:
            tensors[info.name] = words.numbers(info.name, feeds[info.name])
        elif info.keys is not None:
            tensors[info.name] = _rows(info, info.keys, feeds[info.name])
    return tensors


def _rows(info: TensorInfo, keys: Sequence[int | str], given: Any) -> Array:
    """A key that is missing stands for 0, and one that the model does not know is ignored."""
    maps, kind = given if isinstance(given, list) else [given], type(keys[0])
    wanted = str if kind is str else int | np.integer
    if all(isinstance(x, Mapping) and all(isinstance(key, wanted) for key in x) for x in maps):
        rows = [[each.get(key, 0) for key in keys] for each in maps]
        return as_array(info, rows) if rows else np.zeros((0, len(keys)), info.dtype)
    raise InputError(f"input {info.name!r} must be a dict from {kind.__name__} to number.")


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


def unpacked(
    outputs: Sequence[TensorInfo], tensors: Mapping[str, Array], words: Words
) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for info in outputs:
        tensor = tensors[name := info.name]
        if info.keys is not None:
            results[name] = _maps(info.keys, tensor)
        elif info.is_optional and not tensors[name + PRESENT]:
            results[name] = None
        elif info.is_sequence:
            shapes = [row[row >= 0] for row in tensors[name + SHAPES]]
            pieces = np.split(tensor, np.cumsum(list(map(math.prod, shapes)), dtype=int))
            results[name] = [piece.reshape(shape) for piece, shape in zip(pieces, shapes)]
        else:
            results[name] = words.strings(tensor) if info.dtype is _TEXT else tensor
    return results


def _maps(keys: Sequence[int | str], rows: Array) -> list[dict[int | str, Any]]:
    """Many rows are filled a column at a time, which is three times as fast."""
    if len(rows) < 8:
        return [dict(zip(keys, row)) for row in rows.tolist()]
    maps: list[dict[int | str, Any]] = [{} for _ in range(len(rows))]
    for key, column in zip(keys, rows.T.tolist()):
        for each, value in zip(maps, column):
            each[key] = value
    return maps
