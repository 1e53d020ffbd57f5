"""Times a compiled model."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tensorkiln.base.dtypes import Array
from tensorkiln.runtime import Model
from tensorkiln.runtime.model import run_flat

_FEWEST_RUNS = 5


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    median: float
    fastest: float
    ninetieth_percentile: float
    runs: int

    def __str__(self) -> str:
        median, fastest, slow = self.median, self.fastest, self.ninetieth_percentile
        return (
            f"median {median * 1e3:.4g} ms, fastest {fastest * 1e3:.4g} ms, "
            f"90th percentile {slow * 1e3:.4g} ms, over {self.runs} runs"
        )


def time_model(
    model: Model, inputs: Mapping[str, Array], seconds: float, on_progress: Callable[[float], None]
) -> Timing:
    """The first run pages the weights in and starts the threads, so it does not count."""
    run_flat(model, inputs)
    times: list[float] = []
    spent = 0.0
    while spent < seconds or len(times) < _FEWEST_RUNS:
        start = time.perf_counter()
        run_flat(model, inputs)
        times.append(time.perf_counter() - start)
        spent += times[-1]
        on_progress(spent)
    slow = statistics.quantiles(times, n=10, method="inclusive")[-1]
    return Timing(statistics.median(times), min(times), slow, len(times))
