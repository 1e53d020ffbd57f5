"""When each piece of the workspace is in use, counted in calls."""

from dataclasses import dataclass
from itertools import accumulate

from tensorkiln.loop import Buffer, Call, Place, Program
from tensorkiln.loop.program import aligned


@dataclass(eq=False)
class Lifetime:
    buffers: list[Buffer]
    """Each after the first overwrites the one before it."""
    size: int
    first: int
    last: int


def size_of(buffer: Buffer) -> int:
    size = aligned(buffer.nbytes)
    assert isinstance(size, int)
    return size


def lifetimes(program: Program, in_place: bool) -> list[Lifetime]:
    last_read = {x: time for time, call in enumerate(program.calls) for x in call.inputs}
    held: dict[Buffer, Lifetime] = {}
    for time, call in enumerate(program.calls):
        for buffer in call.written:
            if buffer.place is not Place.WORKSPACE:
                continue
            dying = [x for x in _overwritable(call) if x in held and last_read[x] == time]
            if in_place and dying and buffer is call.outputs[0]:
                held[buffer] = held[dying[0]]
            else:
                held[buffer] = Lifetime([], size_of(buffer), time, time)
            held[buffer].buffers.append(buffer)
            held[buffer].last = last_read.get(buffer, time)
    return list(dict.fromkeys(held.values()))


def _overwritable(call: Call) -> list[Buffer]:
    """Once reshapes are gone, one buffer can be two inputs, and both have to allow it."""
    needed = {buffer for at, buffer in enumerate(call.inputs) if at not in call.overwritable}
    return [buffer for buffer in call.inputs if buffer not in needed]


def live_peak(program: Program) -> int:
    """No plan can need less than this unless it works in place."""
    change = [0] * (len(program.calls) + 1)
    for lifetime in lifetimes(program, in_place=False):
        change[lifetime.first] += lifetime.size
        change[lifetime.last + 1] -= lifetime.size
    return max(accumulate(change))
