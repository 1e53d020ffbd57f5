"""Times a compiled model."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tensorkiln.dtypes import Array, is_float
from tensorkiln.errors import OptionError
from tensorkiln.graph.signature import Dims, checked_size, require_known
from tensorkiln.runtime import Model

_FEWEST_RUNS = 5


@dataclass(frozen=True)
class Timing:
    seconds: list[float]

    def __str__(self) -> str:
        median, fastest = statistics.median(self.seconds), min(self.seconds)
        slow = statistics.quantiles(self.seconds, n=10, method="inclusive")[-1]
        return (
            f"median {median * 1e3:.4g} ms, fastest {fastest * 1e3:.4g} ms, "
            f"90th percentile {slow * 1e3:.4g} ms, over {len(self.seconds)} runs"
        )


def time_model(
    model: Model, inputs: Mapping[str, Array], seconds: float, on_progress: Callable[[float], None]
) -> Timing:
    """The first run pages the weights in and starts the threads, so it does not count."""
    model.run(inputs)
    times: list[float] = []
    spent = 0.0
    while spent < seconds or len(times) < _FEWEST_RUNS:
        start = time.perf_counter()
        model.run(inputs)
        times.append(time.perf_counter() - start)
        spent += times[-1]
        on_progress(spent)
    return Timing(times)


def made_up_inputs(model: Model, dims: Dims) -> dict[str, Array]:
    """Integers are 1, which is a valid token, a mask that hides nothing, and a safe divisor."""
    names = dict.fromkeys(
        size for info in model.inputs for size in info.shape if isinstance(size, str)
    )
    if missing := [name for name in names if not isinstance(dims.get(name), int)]:
        flags = " ".join(f"--dim {name}=1" for name in missing)
        raise OptionError(f"give input files, or sizes for made-up inputs, as in {flags}.")
    require_known("dimension", dims, names)
    random, inputs = np.random.default_rng(0), {}
    for info in model.inputs:
        shape = [x if isinstance(x, int) else checked_size(x, dims[x]) for x in info.shape]
        numbers = random.standard_normal(shape) if is_float(info.dtype) else np.ones(shape)
        inputs[info.name] = numbers.astype(info.dtype)
    return inputs
