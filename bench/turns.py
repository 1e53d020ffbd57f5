"""Timing in turns, so that a drifting machine slows both sides alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

_SHORTEST_TURN = 0.1
_SETTLING_TIME = 0.08
"""ONNX Runtime's workers spin for tens of milliseconds after a call."""


@dataclass(frozen=True)
class Comparison:
    ours: float
    theirs: float
    ratio: float
    """Their time over ours: the median over the turns."""
    quartiles: tuple[float, float]

    def cells(self, target: float) -> str:
        low, high = self.quartiles
        times = f"{self.ours * 1e3:.4g} | {self.theirs * 1e3:.4g}"
        verdict = f"{target}{' missed' * (self.ratio < target)}"
        return f"{times} | {self.ratio:.2f} ({low:.2f} to {high:.2f}) | {verdict}"


def seconds_per_call(run: Callable[[], object]) -> float:
    time.sleep(_SETTLING_TIME)
    times, spent = [], 0.0
    while spent < _SHORTEST_TURN:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        spent += times[-1]
    return statistics.median(times)


def compare(
    ours: Callable[[], object],
    theirs: Callable[[], object],
    turns: int,
    between: Callable[[], object] = lambda: None,
) -> Comparison:
    pairs = []
    for _ in range(turns):
        pairs.append((seconds_per_call(theirs), seconds_per_call(ours)))
        between()
    low, ratio, high = statistics.quantiles(a / b for a, b in pairs)
    slow, fast = map(statistics.median, zip(*pairs))
    return Comparison(fast, slow, ratio, (low, high))
