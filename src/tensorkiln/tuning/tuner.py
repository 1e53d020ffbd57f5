"""`tensorkiln.tune`."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from tensorkiln.base import gpu, host
from tensorkiln.errors import OptionError
from tensorkiln.measuring.samples import Samples
from tensorkiln.measuring.watching import WatchedBuild
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.records import Database, Trial, best
from tensorkiln.pipeline.stages import Stages
from tensorkiln.program import Place, Schedule
from tensorkiln.tuning.cluster import ray_workers
from tensorkiln.tuning.measuring import Job, Outcome
from tensorkiln.tuning.search import Search
from tensorkiln.tuning.worker import Worker, WorkerLost
from tensorkiln.tuning.workloads import extract

Measurer: TypeAlias = Callable[[Job], Outcome]


@dataclass(frozen=True)
class Tuned:
    kernel: str
    key: str
    share: float
    """Of the untuned model's time."""
    trials: int
    """Those of earlier runs count too."""
    dropped: int
    """Candidates that crashed, hung or were wrong."""
    schedule: Schedule
    ratio: float
    """Its time over the default's."""


def tune(
    source: Any,
    database: str | os.PathLike[str],
    *,
    budget: float = 60,
    inputs: Mapping[str, ArrayLike] | None = None,
    ray: str | None = None,
    **options: Any,
) -> list[Tuned]:
    """Measure schedules for a model's kernels, for `compile(..., tuning=database)` to use.

    Args:
        database: the SQLite file to make, or to go on with.
        budget: seconds to search for.
        inputs: typical ones. By default they are made up.
        ray: the address of a Ray cluster that builds and measures.
        options: those of `compile`.
    """
    settings = Options(**options)
    samples = Samples(arrays=inputs, dims=settings.dims or {})
    return tune_with(source, settings, samples, database, budget, ray, Stages(), lambda _: None)


def tune_with(
    source: Any,
    options: Options,
    samples: Samples,
    path: str | os.PathLike[str],
    budget: float,
    ray: str | None,
    stages: Stages,
    on_progress: Callable[[float], None],
) -> list[Tuned]:
    if not (isinstance(budget, int | float) and 0 <= budget < math.inf):
        raise OptionError(f"the budget must be a number of seconds, not {budget!r}.")
    with Database.open(path, create=True) as database:
        build = WatchedBuild(source, replace(options, tuning=None), stages)
        if build.device.target.firmware:
            raise OptionError("a microcontroller's times cannot be measured here. Do not tune.")
        workloads = stages("extract", extract, build, samples.for_model(build.model))
        searches = [Search(x, database.trials(x.device.target.name, x.call.key)) for x in workloads]
        with ThreadPoolExecutor(256) as pool, _measurers(ray, build.model.threads) as idle:
            _Campaign(build, database, searches, idle, pool).run(budget, on_progress)
    return list(map(_result, searches))


@contextmanager
def _measurers(ray: str | None, threads: int) -> Iterator[list[Measurer]]:
    if ray is None:
        with closing(Worker()) as worker:
            yield [worker]
    else:
        with ray_workers(ray, threads) as workers:
            yield workers


@dataclass
class _Campaign:
    build: WatchedBuild
    database: Database
    searches: list[Search]
    idle: list[Measurer]
    pool: ThreadPoolExecutor

    def run(self, budget: float, on_progress: Callable[[float], None]) -> None:
        running: dict[Future[Outcome], tuple[Measurer, Search, Schedule, Job]] = {}
        waiting: list[tuple[Search, Schedule, Job]] = []
        start = time.monotonic()
        while True:
            while self.idle and time.monotonic() - start < budget:
                if not (task := waiting.pop() if waiting else self._next_task()):
                    break
                measurer = self.idle.pop()
                running[self.pool.submit(measurer, task[-1])] = measurer, *task
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                measurer, search, schedule, job = running.pop(future)
                try:
                    self._record(search, schedule, future.result())
                    self.idle.append(measurer)
                except WorkerLost as lost:
                    waiting.append((search, schedule, job))
                    if not (self.idle or running):
                        raise WorkerLost(
                            f"no worker is left: {lost}. All finished trials are kept. Tune again "
                            "to go on."
                        ) from lost
            on_progress(time.monotonic() - start)

    def _next_task(self) -> tuple[Search, Schedule, Job] | None:
        for search in sorted(self.searches, key=lambda each: -each.promise):
            if found := search.next_candidate():
                (schedule, kernel), workload, model = found, search.workload, self.build.model
                job = Job(
                    workload.source_of(workload.call.kernel),
                    workload.source_of(kernel),
                    workload.device.target,
                    model.threads,
                    workload.operands,
                    [buffer.place is Place.WEIGHTS for buffer in workload.call.inputs],
                    model.report.weight_bytes,
                )
                return search, schedule, job
        return None

    def _record(self, search: Search, schedule: Schedule, outcome: Outcome) -> None:
        """Reading back brings in what another tuner has found."""
        trial = Trial(schedule, outcome.ratio, outcome.accepted, outcome.problem)
        place = search.workload.device.target.name, search.workload.call.key
        machine = gpu.name() if self.build.device.target.gpu else host.cpu_name()
        self.database.add(*place, trial, machine, self.build.model.threads)
        search.trials = self.database.trials(*place)


def _result(search: Search) -> Tuned:
    call, winner = search.workload.call, best(search.trials)
    dropped = sum(each.problem is not None for each in search.trials)
    share = search.workload.share
    return Tuned(
        call.name, call.key, share, len(search.trials), dropped, winner.schedule, winner.ratio or 1
    )
