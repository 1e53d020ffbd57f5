"""When each buffer is in use. Time counts steps as they are written, and the ends of loops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from tensorkiln.program import Buffer, Call
from tensorkiln.program.steps import Copy, Repeat, Step, Steps


class Timeline:
    def __init__(self, steps: Steps) -> None:
        self.steps: list[Step] = []
        self.first: dict[Buffer, int] = {}
        self.last: dict[Buffer, int] = {}
        self._follow(steps)
        for cache in [each for each in self.first if each.lasts]:
            self.first[cache], self.last[cache] = 0, len(self.steps) - 1

    def _follow(self, steps: Steps) -> None:
        for step in steps:
            start = self._visit(step, (*step.reads, *step.writes))
            for block in step.blocks:
                self._follow(block)
            if isinstance(step, Repeat):
                self._visit(step, self._carried_through(step, start))

    def _visit(self, step: Step, buffers: tuple[Buffer, ...]) -> int:
        time = len(self.steps)
        self.steps.append(step)
        for buffer in buffers:
            self.first.setdefault(buffer, time)
            self.last[buffer] = time
        return time

    def _carried_through(self, loop: Repeat, start: int) -> tuple[Buffer, ...]:
        """What comes from before a loop, or is collected by it, has to outlast every trip."""
        for step in loop.body:
            if isinstance(step, Copy):
                self.first[step.destination] = min(self.first[step.destination], start)
        used = (x for step in self.steps[start:] for x in (*step.reads, *step.writes))
        return tuple(buffer for buffer in used if self.first[buffer] <= start)


@dataclass(eq=False)
class Lifetime:
    buffers: list[Buffer]
    """Each after the first overwrites the one before it."""
    size: int
    first: int
    last: int
    leads: dict["Lifetime", int] = field(default_factory=dict)
    """Pieces that die as this is written. It may run into one that starts so many bytes later."""


def lifetimes(timeline: Timeline, sizes: Mapping[Buffer, int], in_place: bool) -> list[Lifetime]:
    """Those of the buffers that have a size."""
    held: dict[Buffer, Lifetime] = {}
    for buffer in (buffer for buffer in timeline.first if buffer in sizes):
        time = timeline.first[buffer]
        dying = [
            x
            for x in _overwritable(timeline.steps[time], buffer)
            if x in held and timeline.last[x] == time
        ]
        lifetime = held[dying[0]] if in_place and dying else Lifetime([], sizes[buffer], time, time)
        if not lifetime.buffers:
            found = _leads(timeline.steps[time], buffer).items()
            lifetime.leads = {
                held[x]: lead for x, lead in found if x in held and timeline.last[x] == time
            }
        lifetime.buffers.append(buffer)
        lifetime.last, held[buffer] = timeline.last[buffer], lifetime
    return list(dict.fromkeys(held.values()))


def _overwritable(step: Step, result: Buffer) -> list[Buffer]:
    """Once reshapes are gone, one buffer can be two inputs, and both have to allow it."""
    if not (isinstance(step, Call) and result is step.outputs[0]):
        return []
    needed = {buffer for at, buffer in enumerate(step.inputs) if at not in step.overwritable}
    return [x for x in step.inputs if not (x in needed or x.lasts) and x.nbytes == result.nbytes]


def _leads(step: Step, result: Buffer) -> dict[Buffer, int]:
    if not (isinstance(step, Call) and result is step.outputs[0]):
        return {}
    leads = ((step.inputs[at], lead) for at, lead in step.kernel.leads.items())
    return {buffer: lead for buffer, lead in leads if step.inputs.count(buffer) == 1}


def peak(pieces: Sequence[Lifetime]) -> int:
    """The most bytes that are alive at once. Only leads can bring a plan below that."""
    change = [0] * (max((piece.last for piece in pieces), default=0) + 2)
    for piece in pieces:
        change[piece.first] += piece.size
        change[piece.last + 1] -= piece.size
    return max(accumulate(change))
