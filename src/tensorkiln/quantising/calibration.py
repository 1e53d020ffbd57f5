"""The user's samples: checked, and run through the float model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.base.narrow import wide
from tensorkiln.errors import InputError, OptionError
from tensorkiln.graph import Graph, Value
from tensorkiln.quantising.probing import Compile
from tensorkiln.quantising.ranges import Seen
from tensorkiln.runtime import Model, feeds
from tensorkiln.runtime.model import flat_inputs, flattened, run_flat

MOST_SAMPLES = 4096


class Calibration(dict[str, Any]):
    """The samples, by what a message calls them. Each is a dict, or the model's only input."""

    @staticmethod
    def of(given: object) -> "Calibration":
        """They are copied, since an iterator may fill the same arrays again."""
        if isinstance(given, Calibration):
            return given
        if isinstance(given, str | bytes | np.ndarray) or not isinstance(given, Iterable):
            raise OptionError("calibration must be an iterable of input dicts, such as a list.")
        taken = islice([given] if isinstance(given, Mapping) else given, MOST_SAMPLES + 1)
        samples = Calibration({f"sample {at}": _copied(each) for at, each in enumerate(taken)})
        if not 0 < len(samples) <= MOST_SAMPLES:
            problem = f"has over {MOST_SAMPLES:,} samples" if samples else "is empty"
            raise OptionError(f"calibration {problem}. Give some tens of typical inputs.")
        return samples


def _copied(sample: Any) -> Any:
    if isinstance(sample, Mapping):
        return {name: _copied(each) for name, each in sample.items()}
    return sample.copy() if isinstance(sample, np.ndarray) else sample


def observe(
    graph: Graph, tensors: Sequence[Value], samples: Calibration, build: Compile
) -> tuple[dict[Value, Seen], list[dict[str, Array]]]:
    """Also gives the samples as the library takes them."""
    names = tuple(f"tensor{at}" for at in range(len(tensors)))
    model = build(replace(graph, outputs=tuple(tensors), output_names=names))
    seen: dict[Value, Seen] = {}
    checked = []
    for label, sample in samples.items():
        try:
            checked.append(_checked(model, sample))
            results = run_flat(model, checked[-1])
        except InputError as error:
            raise InputError(f"calibration {label}: {error}") from error
        for tensor, more in zip(tensors, map(Seen.of, results.values())):
            seen[tensor] = seen[tensor] + more if tensor in seen else more
    return seen, checked


def _checked(model: Model, sample: Any) -> dict[str, Array]:
    if not isinstance(sample, Mapping) and len(model.inputs) == 1:
        sample = {model.inputs[0].name: sample}
    infos = flat_inputs(model)
    arrays = dict(
        zip((x.name for x in infos), feeds.as_arrays(infos, flattened(model, sample, model.inputs)))
    )
    for name, array in arrays.items():
        if wide(array.dtype).kind == "f" and not np.isfinite(array).all():
            raise InputError(f"input {name!r} has NaN or infinity. Leave this sample out.")
    if arrays and not any(array.size for array in arrays.values()):
        raise InputError(f"input {infos[0].name!r} is empty. Leave this sample out.")
    return arrays
