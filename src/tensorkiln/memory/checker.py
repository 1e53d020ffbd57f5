"""Replays a plan, sharing nothing with the planner, to see that every read finds its data.

A plan with symbolic sizes is replayed at several. Loops are gone through twice, and both branches.
"""

from collections.abc import Iterator
from itertools import cycle

from tensorkiln.program import Buffer, Call, Place, Program
from tensorkiln.program.steps import Branch, Check, Copy, Define, Repeat, Step, Steps
from tensorkiln.symbolic import Dim, Symbol, substitute

_SAMPLES = ([1], [2, 67, 3], [130, 1, 9])
Intact = dict[Buffer, range]


class PlanFault(AssertionError):
    """A fault of a planner, never of the model."""


def check_plan(program: Program) -> None:
    for sizes in _sizes_to_try(program):
        _Replay(program, sizes).whole(program)


def _sizes_to_try(program: Program) -> Iterator[dict[Symbol, Dim]]:
    for sample in _SAMPLES[: None if program.dims else 1]:
        sizes: dict[Symbol, Dim] = {x: x.nearest(n) for x, n in zip(program.dims, cycle(sample))}
        checks = (step.condition for step in program.entry if isinstance(step, Check))
        if not all(condition.substitute(sizes).decide() for condition in checks):
            continue
        for step in (step for step in program.entry if isinstance(step, Define)):
            sizes.update(zip(step.targets, [substitute(value, sizes) for value in step.values]))
        for each, limit in program.limits.items():
            sizes[each] = substitute(limit, sizes)
        yield sizes


class _Replay:
    def __init__(self, program: Program, sizes: dict[Symbol, Dim]) -> None:
        self.extents: Intact = {}
        end = substitute(program.shared_bytes, sizes)
        for buffer in (buffer for buffer in program.offsets if buffer.place is Place.WORKSPACE):
            offset, size = (substitute(x, sizes) for x in (program.offsets[buffer], buffer.nbytes))
            assert isinstance(offset, int) and isinstance(size, int) and isinstance(end, int)
            if offset < 0 or offset + size > end or offset % buffer.dtype.itemsize:
                raise PlanFault(f"{buffer.name} cannot lie at offset {offset}")
            if size > 0:
                self.extents[buffer] = range(offset, offset + size)

    def whole(self, program: Program) -> None:
        """Caches are there before the first step, and have to be after each."""
        intact = {each: self.extents[each] for each in program.caches}
        for step in program.steps:
            self._read(tuple(program.caches), intact := self.run((step,), intact))

    def run(self, steps: Steps, intact: Intact, is_again: bool = False) -> Intact:
        """A loop that has been seen to survive its own trips need not show that again."""
        for step in steps:
            self._read(step.reads, intact)
            if isinstance(step, Branch):
                then, otherwise = (self.run(block, intact, is_again) for block in step.blocks)
                intact = {buffer: then[buffer] for buffer in then.keys() & otherwise}
            elif isinstance(step, Repeat):
                intact = self.run(step.body, intact, is_again)
                collected = tuple(x.destination for x in step.body if isinstance(x, Copy))
                for inner in () if is_again else step.body:
                    self._read(collected, intact := self.run((inner,), intact, True))
            elif step.writes:
                intact = self._write(step, intact)
        return intact

    def _read(self, buffers: tuple[Buffer, ...], intact: Intact) -> None:
        for buffer in buffers:
            if buffer in self.extents and buffer not in intact:
                raise PlanFault(f"{buffer.name} is read, but is not there any more")

    def _write(self, step: Step, intact: Intact) -> Intact:
        written: Intact = {}
        for buffer in (buffer for buffer in step.writes if buffer in self.extents):
            extent = self.extents[buffer]
            if any(_overlap(extent, other) for other in written.values()):
                raise PlanFault(f"{buffer.name} is written over another result of its step")
            for at, operand in enumerate(step.reads):
                held = self.extents.get(operand, range(0))
                if _overlap(extent, held) and not _may_overwrite(step, at, buffer, extent, held):
                    raise PlanFault(f"{buffer.name} is written over its input {operand.name}")
            written[buffer] = extent
        spared = (
            x for x in intact.items() if not any(_overlap(x[1], new) for new in written.values())
        )
        return dict(spared) | written


def _may_overwrite(step: Step, position: int, result: Buffer, new: range, old: range) -> bool:
    if not (isinstance(step, Call) and result is step.outputs[0]):
        return False
    lead = step.kernel.leads.get(position)
    if step.inputs[position] is result:
        return True
    return (new == old and position in step.overwritable) or (
        lead is not None and new.start + lead <= old.start
    )


def _overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)
