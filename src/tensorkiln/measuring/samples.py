"""Inputs for a model: from files, or made up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tensorkiln.base.dtypes import Array
from tensorkiln.base.narrow import wide
from tensorkiln.errors import NO_MEMORY, InputError
from tensorkiln.graph.signature import Dims, checked_size
from tensorkiln.measuring.arguments import read_inputs
from tensorkiln.measuring.pictures import Picturing
from tensorkiln.runtime import Model, feeds
from tensorkiln.runtime.manifest import TensorInfo
from tensorkiln.runtime.model import flat_inputs, flattened

_USUAL_SIZE = 64


@dataclass(frozen=True)
class Samples:
    """Which inputs there are is known only once the model is compiled."""

    files: Sequence[str] = ()
    arrays: Mapping[str, ArrayLike] | None = None
    dims: Dims = field(default_factory=dict)
    """For made-up inputs. Other open sizes are 1 on a first axis, and else 64."""
    picturing: Picturing = field(default_factory=Picturing)

    def for_model(self, model: Model) -> dict[str, Array]:
        """The library's own tensors, in its order."""
        infos, given = flat_inputs(model), self.arrays
        if self.files:
            given = read_inputs(self.files, model, self.picturing)
        elif given is None:
            given = _with_words(model, _made_up(infos, self.dims))
        else:
            given = flattened(model, given, model.inputs)
        return {x.name: array for x, array in zip(infos, feeds.as_arrays(infos, given))}


def _made_up(infos: Sequence[TensorInfo], dims: Dims) -> dict[str, Array]:
    firsts = {info.shape[0] for info in infos if info.shape}

    def size(name: str) -> int:
        usual = 1 if name in firsts else _USUAL_SIZE
        given = dims.get(name, usual)
        is_bounded = isinstance(given, tuple)
        return checked_size(name, sorted([usual, *given])[1] if is_bounded else given)  # type: ignore[misc]

    random = np.random.default_rng(0)
    shapes = ([x if isinstance(x, int) else size(x) for x in info.shape] for info in infos)
    try:
        return {
            x.name: _numbers(random, shape, x).astype(x.dtype) for x, shape in zip(infos, shapes)
        }
    except (MemoryError, ValueError) as error:
        raise InputError(NO_MEMORY) from error


def _with_words(model: Model, numbers: dict[str, Array]) -> Mapping[str, Array]:
    """Every string is the first that the model knows."""
    texts = [x for x in model.inputs if x.dtype == object]
    word = [*model.metadata.ports.vocabulary, ""][0]
    words = {x.name: np.full(numbers[x.name].shape, word, object) for x in texts}
    return flattened(model, numbers | words, texts)


def _numbers(random: np.random.Generator, shape: list[int], info: TensorInfo) -> Array:
    """Wide integers are 1, a valid token, a mask that hides nothing, and a safe divisor."""
    if info.dtype in (np.int8, np.uint8):
        return np.asarray(random.integers(0, 256, shape))
    return (
        np.asarray(random.standard_normal(shape))
        if wide(info.dtype).kind == "f"
        else np.ones(shape)
    )
