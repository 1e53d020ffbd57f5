"""Timing in turns, so that a drifting machine slows both sides alike."""

import statistics
import time
from collections.abc import Callable, Sequence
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
        verdict = f"{target} missed" if self.ratio < target else str(target)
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


def compare(ours: Callable[[], object], theirs: Callable[[], object], turns: int) -> Comparison:
    return compare_all(ours, [theirs], turns)[0]


def compare_all(
    ours: Callable[[], object],
    rivals: Sequence[Callable[[], object]],
    turns: int,
    between: Callable[[], object] = lambda: None,
) -> list[Comparison]:
    """Ours goes in the middle of each turn, next to both of two rivals."""
    runs, rows = [rivals[0], ours, *rivals[1:]], []
    for _ in range(turns):
        rows.append(list(map(seconds_per_call, runs)))
        between()
    first, own, *others = zip(*rows)
    return [_comparison(own, theirs) for theirs in (first, *others)]


def _comparison(ours: Sequence[float], theirs: Sequence[float]) -> Comparison:
    low, ratio, high = statistics.quantiles(b / a for a, b in zip(ours, theirs))
    return Comparison(statistics.median(ours), statistics.median(theirs), ratio, (low, high))
