"""Times a compiled model."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tensorkiln.dtypes import Array, is_float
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


def made_up_inputs(model: Model) -> dict[str, Array]:
    """Integers are 1, which is a valid token, a mask that hides nothing, and a safe divisor."""
    random = np.random.default_rng(0)
    return {
        info.name: random.standard_normal(info.shape).astype(info.dtype)
        if is_float(info.dtype)
        else np.ones(info.shape, info.dtype)
        for info in model.inputs
    }
