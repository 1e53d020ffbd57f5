"""From the files that a command is given to a model's tensors."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.base.narrow import wide
from tensorkiln.errors import InputError
from tensorkiln.measuring.array_files import Named, read
from tensorkiln.measuring.pictures import Picturing, is_picture
from tensorkiln.runtime import Model
from tensorkiln.runtime.manifest import TensorInfo
from tensorkiln.runtime.model import flat_inputs, flat_outputs, flattened


def read_inputs(arguments: Sequence[str], model: Model, picturing: Picturing) -> dict[str, Any]:
    """As the library takes them. An argument is FILE, NAME=FILE, or a folder of ONNX's tensors."""
    infos = {x.name: x for x in (*flat_inputs(model), *model.inputs)}
    given = _Side("input", list(infos), [x.name for x in model.inputs]).assigned(arguments)
    if picturing != Picturing() and not any(isinstance(x, Path) for x in given.values()):
        raise InputError("the flags for images apply to none of these files. Leave them out.")
    for name, data in given.items():
        if name in infos and isinstance(data, Path):
            given[name] = picturing.read(data, infos[name])
        elif name in infos and isinstance(data, np.ndarray):
            given[name] = _converted(data, infos[name])
    return _flat(model, given, model.inputs)


def are_outputs(path: Path) -> bool:
    """As opposed to a model."""
    is_tensor = path.suffix == ".pb" and path.name.startswith("output")
    return is_tensor or path.suffix in (".npz", ".npy", ".json") or any(path.glob("output_*.pb"))


def read_outputs(argument: str, model: Model) -> dict[str, Array]:
    side = _Side("output", flat_outputs(model), [x.name for x in model.outputs])
    given = side.assigned([argument])
    if missing := [name for name in side.ordered if name not in given]:
        raise InputError(f"{argument} lacks the output {missing[0]!r}.")
    return {name: np.asarray(x) for name, x in _flat(model, given, model.outputs).items()}


@dataclass(frozen=True)
class _Side:
    role: str
    names: list[str]
    ordered: list[str]
    """Those of the model's file, in the order that data without names must have."""

    def assigned(self, arguments: Sequence[str]) -> dict[str, Any]:
        """What each name is given, or the path of its image."""
        given: dict[str, Any] = {}
        for name, data in (each for argument in arguments for each in self._entries(argument)):
            if name in given:
                raise InputError(f"{self.role} {name!r} is given twice. Leave one out.")
            given[name] = data
        return given

    def _entries(self, argument: str) -> Iterator[tuple[str, Any]]:
        if "=" in argument and not os.path.exists(argument):  # noqa: PTH110 (this never raises)
            known = [name for name in self.names if argument.startswith(f"{name}=")]
            name = max(known, key=len, default=argument.partition("=")[0])
            yield name, _one(path := Path(argument[len(name) + 1 :]), _contents(path), name)
        elif os.path.isdir(path := Path(argument)):  # noqa: PTH112
            for file in sorted(path.glob(f"{self.role}_*.pb")):
                yield from self._entries(str(file))
        elif isinstance(held := _contents(path), Named) and (found := self._named(held)):
            yield from found
        else:
            yield (name := self._name_for(path)), _one(path, held, name)

    def _named(self, held: Named) -> Iterable[tuple[str, Any]]:
        used = [each for each in held.items() if each[0] in self.names]
        if not used and list(held) == [f"arr_{at}" for at in range(len(self.ordered))]:
            return list(zip(self.ordered, held.values()))
        if used and (others := [name for name in held if name not in self.names]):
            print(f"note: the model has no use for {ascii(others)[1:-1]}", file=sys.stderr)
        return used

    def _name_for(self, path: Path) -> str:
        if path.stem in self.names or len(self.ordered) == 1:
            return path.stem if path.stem in self.names else self.ordered[0]
        numbered = re.fullmatch(rf"{self.role}_(\d+)\.pb", path.name)
        if numbered and int(numbered[1]) < len(self.ordered):
            return self.ordered[int(numbered[1])]
        raise InputError(
            f"say which {self.role} {path} is, as NAME={path}, or name the arrays in it. "
            f"The names: {', '.join(self.ordered)}."
        )


def _contents(path: Path) -> Any:
    return path if is_picture(path) else read(path)


def _one(path: Path, contents: Any, name: str) -> Any:
    if not isinstance(contents, Named):
        return contents
    if name not in contents and len(contents) != 1:
        raise InputError(f"{path} holds {list(contents)}. Name the one that is meant {name!r}.")
    return contents[name] if name in contents else next(iter(contents.values()))


def _flat(model: Model, given: dict[str, Any], infos: Sequence[TensorInfo]) -> dict[str, Any]:
    """Arrays of numbers are the library's already. Strings, and what JSON holds, are not."""
    whole = [x for x in infos if x.dtype == object or not isinstance(given.get(x.name), np.ndarray)]
    return dict(flattened(model, given, whole))


def _converted(array: Array, info: TensorInfo) -> Array:
    """Files often have wider types than were meant, and only the width of one that NumPy lacks."""
    kind = wide(info.dtype).kind
    if array.dtype.kind == "V" and array.itemsize == info.dtype.itemsize:
        return array.view(info.dtype) if wide(info.dtype) != info.dtype else array
    are_floats = array.dtype.kind == kind == "f"
    if not (are_floats or (array.dtype.kind in "iu" and kind in "iu" and array.itemsize > 1)):
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(info.dtype)
    if (np.isfinite(converted) != np.isfinite(array) if are_floats else converted != array).any():
        raise InputError(f"input {info.name!r} must be {info.dtype}, and has values beyond that.")
    return converted
