"""A model's distinct kernels, each with the data that it really gets."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tensorkiln import memory
from tensorkiln.base.dtypes import UINT8, Array
from tensorkiln.codegen.loop import Kernel
from tensorkiln.cpu import kernels
from tensorkiln.cpu.kernels import Schedule
from tensorkiln.measuring.watching import Pending, WatchedBuild
from tensorkiln.pipeline.order import Recipe, assemble
from tensorkiln.pipeline.stages import Stages
from tensorkiln.program import Buffer, Call, Place, Program
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.symbolic import substitute
from tensorkiln.targets import Target
from tensorkiln.workbench.profiling import timed_runs

_TIMING_SECONDS = 0.3


@dataclass(frozen=True, eq=False)
class Workload:
    call: Call
    target: Target
    sizes: tuple[int, ...]
    operands: tuple[Array, ...]
    """As bytes. Weights are views of the build's own, which has to outlive this."""
    result_bytes: int
    share: float
    """Of the model's time, over all calls with this key."""

    @property
    def choices(self) -> Mapping[str, tuple[int, ...]]:
        choices: Mapping[str, tuple[int, ...]] = self.call.source.choices
        return choices

    def kernel(self, schedule: Schedule) -> Kernel:
        sizes = self.call.kernel.sizes
        return kernels.generate(self.call.source.body, sizes, self.target, schedule).kernel

    def source_of(self, kernel: Kernel) -> Bundle:
        """A model of this one call, with every operand as an input."""
        inputs = tuple(
            Buffer(f"x{at}", UINT8, each.shape, Place.INPUT)
            for at, each in enumerate(self.operands)
        )
        outputs = (Buffer("y", UINT8, (self.result_bytes,), Place.OUTPUT),)
        needed = substitute(kernel.scratch_bytes, dict(zip(kernel.sizes, self.sizes)))
        call = replace(
            self.call,
            kernel=kernel,
            inputs=inputs,
            outputs=outputs,
            sizes=self.sizes,
            scratch=Buffer("scratch", UINT8, (needed,)) if kernel.scratch else None,
        )
        program = memory.plan_memory(Program("trial", inputs, outputs, (call,)))
        return assemble(program, Recipe(self.target, library="source"), Stages())


def extract(build: WatchedBuild, feeds: Mapping[str, Array]) -> list[Workload]:
    """Where one kernel runs at several sizes, its slowest call stands for it."""
    events = min(
        timed_runs(build, feeds, _TIMING_SECONDS), key=lambda run: sum(x.seconds for x in run)
    )
    seconds: defaultdict[str, float] = defaultdict(float)
    slowest = {}
    for event in sorted(events, key=lambda each: each.seconds):
        seconds[event.call.call.key] += event.seconds
        slowest[event.call.call.key] = event.call.number, event.call.sizes
    found: dict[str, Workload] = {}

    def capture(pending: Pending) -> None:
        call = pending.call
        if pending.source.choices and slowest.get(call.key) == (pending.number, pending.sizes):
            operands, (result,) = pending.arrays()
            raw = (each.reshape(-1).view(UINT8) for each in operands)
            kept = (
                x if buffer.place is Place.WEIGHTS else x.copy()
                for x, buffer in zip(raw, call.inputs)
            )
            share = seconds[call.key] / sum(seconds.values())
            found[call.key] = Workload(
                call, build.recipe.target, tuple(pending.sizes), tuple(kept), result.nbytes, share
            )
        pending.run()

    build.run(feeds, capture)
    return sorted(found.values(), key=lambda each: -each.share)
