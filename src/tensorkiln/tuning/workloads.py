"""A model's distinct kernels, each with the data that it really gets."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tensorkiln import memory
from tensorkiln.base.dtypes import UINT8, Array
from tensorkiln.device import Device
from tensorkiln.lower.calls import scratch_for
from tensorkiln.measuring.watching import Pending, WatchedBuild
from tensorkiln.pipeline.options import BuildOptions
from tensorkiln.pipeline.packaging import Packager
from tensorkiln.pipeline.stages import Stages
from tensorkiln.program import Buffer, Call, Choices, Kernel, Place, Program, Schedule
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.workbench.profiling import timed_runs

_TIMING_SECONDS = 0.3


@dataclass(frozen=True, eq=False)
class Workload:
    call: Call
    device: Device
    sizes: tuple[int, ...]
    operands: tuple[Array, ...]
    """As bytes. Weights are views of the build's own, which has to outlive this."""
    result_bytes: int
    share: float
    """Of the model's time, over all calls with this key."""

    @property
    def choices(self) -> Choices:
        return self.call.source.choices

    def kernel(self, schedule: Schedule) -> Kernel:
        sizes = self.call.kernel.sizes
        return self.device.kernel(self.call.source.body, sizes, schedule).kernel

    def source_of(self, kernel: Kernel) -> Bundle:
        """A model of this one call, with every operand as an input."""
        inputs = tuple(
            Buffer(f"x{at}", UINT8, each.shape, Place.INPUT)
            for at, each in enumerate(self.operands)
        )
        outputs = (Buffer("y", UINT8, (self.result_bytes,), Place.OUTPUT),)
        call = replace(
            self.call,
            kernel=kernel,
            inputs=inputs,
            outputs=outputs,
            sizes=self.sizes,
            scratch=scratch_for(kernel, self.sizes),
        )
        alone = Program(name="trial", inputs=inputs, outputs=outputs, steps=(call,))
        policy = memory.Policy(alignment=self.device.alignment)
        program = memory.plan_memory(self.device.arranged(alone), True, policy)
        return Packager(program, self.device, BuildOptions(library="source"), Stages()).bundle({})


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
        if call.source.choices and slowest.get(call.key) == (pending.number, pending.sizes):
            operands, (result,) = pending.arrays()
            raw = (each.reshape(-1).view(UINT8) for each in operands)
            kept = (
                x if buffer.place is Place.WEIGHTS else x.copy()
                for x, buffer in zip(raw, call.inputs)
            )
            share = seconds[call.key] / sum(seconds.values())
            found[call.key] = Workload(
                call, build.device, tuple(pending.sizes), tuple(kept), result.nbytes, share
            )
        pending.run()

    build.run(feeds, capture)
    return sorted(found.values(), key=lambda each: -each.share)
