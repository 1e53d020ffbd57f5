"""Builds a candidate, checks it, and times it in turns with the default."""

import signal
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import Error
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.calling import Caller
from tensorkiln.runtime.destinations import Destinations
from tensorkiln.runtime.library import Context, Library
from tensorkiln.runtime.raw import aligned_copy, allocate
from tensorkiln.targets import Target
from tensorkiln.toolchain import find_compiler

_TURNS = 9
_SHORTEST_TURN = 0.004
_SETTLING_TIME = 0.0015
"""Until the other side's workers have stopped spinning."""
_LARGEST_CACHE = 96 << 20
_MOST_COPIES = 1000
_CLEAR_GAIN = 0.97
_BUILDING_SECONDS, _FEWEST_SECONDS = 300, 5


@dataclass(frozen=True)
class Job:
    default: Bundle
    candidate: Bundle
    target: Target
    threads: int
    operands: Sequence[Array]
    are_weights: Sequence[bool]
    model_bytes: int
    """A run of the whole model passes this much through the caches before a weight comes again."""


@dataclass(frozen=True)
class Outcome:
    ratio: float | None = None
    accepted: bool = False
    problem: str | None = None


def measure(job: Job) -> Outcome:
    """An alarm ends the process if the candidate hangs. An error is not the candidate's fault."""
    signal.alarm(_BUILDING_SECONDS)
    default, inputs = _Side(job.default, job), cycle(_rotating_copies(job))
    start = time.perf_counter()
    default.run(next(inputs))
    patience = _FEWEST_SECONDS + int(500 * (time.perf_counter() - start))
    try:
        candidate = _Side(job.candidate, job)
        signal.alarm(patience)
        candidate.run(next(inputs))
    except Error as error:
        return Outcome(problem=str(error))
    if not np.array_equal(candidate.result, default.result):
        return Outcome(problem="its result is wrong")
    ratio, is_clear = _compare(candidate, default, inputs)
    if is_clear:
        again, is_clear = _compare(candidate, default, inputs)
        ratio = max(ratio, again)
    return Outcome(ratio, is_clear)


class _Side:
    def __init__(self, source: Bundle, job: Job) -> None:
        library = find_compiler(job.target).shared_library(source.manifest.name, source.files)
        bundle = replace(source, library=library)
        self._caller = Caller(bundle, Context(Library(bundle), job.threads))
        (output,) = bundle.manifest.outputs
        self.result = allocate(int(output.shape[0]))
        self.result[:] = 0
        self._out = Destinations([output], [output.name], {output.name: self.result})

    def run(self, inputs: Sequence[Array]) -> None:
        self._caller.run(inputs, self._out)

    def seconds(self, inputs: Iterator[Sequence[Array]]) -> float:
        time.sleep(_SETTLING_TIME)
        self.run(next(inputs))
        clock, end = self._caller.context.clock, time.perf_counter() + _SHORTEST_TURN
        count, start = 0, clock()
        while time.perf_counter() < end or not count:
            self.run(next(inputs))
            count += 1
        return (clock() - start) / count


def _compare(
    candidate: _Side, default: _Side, inputs: Iterator[Sequence[Array]]
) -> tuple[float, bool]:
    """The ratio of the times, and whether the candidate won clearly, and in all turns but one."""
    ratios = []
    for turn in range(_TURNS):
        times = {x: x.seconds(inputs) for x in (candidate, default)[:: -1 if turn % 2 else 1]}
        ratios.append(times[candidate] / times[default])
    ratio = statistics.median(ratios)
    return ratio, ratio < _CLEAR_GAIN and sorted(ratios)[-2] < 1


def _rotating_copies(job: Job) -> list[list[Array]]:
    """Weights are as cold as in the model, and other operands stay warm."""
    own = sum(x.nbytes for x, is_weight in zip(job.operands, job.are_weights) if is_weight)
    count = min(max(min(job.model_bytes, _LARGEST_CACHE) // max(own, 1), 1), _MOST_COPIES)
    first = list(map(aligned_copy, job.operands))
    pairs = list(zip(first, job.are_weights))
    return [
        first,
        *([aligned_copy(x) if cold else x for x, cold in pairs] for _ in range(count - 1)),
    ]
