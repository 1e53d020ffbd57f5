"""Which schedule to try next."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tensorkiln.pipeline.records import Trial, best
from tensorkiln.program import Kernel, Schedule
from tensorkiln.tuning.workloads import Workload


@dataclass
class Search:
    """Changes one choice of the best schedule so far, until no such change is left."""

    workload: Workload
    trials: list[Trial]
    started: list[Schedule] = field(default_factory=list)
    _kernels: list[Kernel] = field(default_factory=list)

    @property
    def promise(self) -> float:
        """Time goes to a workload in proportion to its share of the model's."""
        return self.workload.share / (1 + len(self._kernels) + len(self.trials))

    def next_candidate(self) -> tuple[Schedule, Kernel] | None:
        """Many choices make no difference at a given size, and those are passed over."""
        tried = [*self.started, *(each.schedule for each in self.trials)]
        for schedule in (each for each in self._neighbours() if each not in tried):
            self.started.append(schedule)
            kernel = self.workload.kernel(schedule)
            if kernel not in (self.workload.call.kernel, *self._kernels):
                self._kernels.append(kernel)
                return schedule, kernel
        return None

    def _neighbours(self) -> Iterator[Schedule]:
        """The likeliest alternative of each choice comes first."""
        current, choices = best(self.trials).schedule, self.workload.choices
        for rank in range(1, max(map(len, choices.values()))):
            for name, options in choices.items():
                yield from ({**current, name: option} for option in options[rank : rank + 1])
