"""Orders kernel calls so that few bytes are alive at once.

A beam search goes through the sets of calls that can have been made, and keeps the lowest peaks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from tensorkiln.program import Buffer, Call, Place, Program
from tensorkiln.program.steps import Step, walk
from tensorkiln.symbolic import typical

_MOST_STATES = 20_000
_WIDEST_BEAM = 64


def reorder(program: Program) -> Program:
    """Other steps stay where they are, and calls do not cross them."""
    steps: list[Step] = []
    for is_call, group in groupby(program.steps, lambda step: isinstance(step, Call)):
        run = list(group)
        later = program.steps[len(steps) + len(run) :]
        needed = {buffer for step in walk(later) for buffer in step.reads}
        steps += _Search(run, needed).best() if is_call else run
    return replace(program, steps=tuple(steps))


@dataclass(frozen=True, order=True)
class _State:
    peak: int
    alive: int
    """Relative to the start."""
    order: tuple[int, ...]
    done: int
    """Sets of calls are bits."""


class _Search:
    def __init__(self, calls: list[Step], needed_later: set[Buffer]) -> None:
        self._calls, self._needed_later = calls, needed_later
        self._readers: dict[Buffer, int] = {}
        self._after: list[int] = []
        writers: dict[Buffer, int] = {}
        for at, call in enumerate(calls):
            self._after.append(sum({writers.get(buffer, 0) for buffer in call.reads}))
            self._readers |= {x: self._readers.get(x, 0) | 1 << at for x in call.reads}
            writers |= dict.fromkeys(call.writes, 1 << at)

    def best(self) -> list[Step]:
        width = max(min(_MOST_STATES // len(self._calls), _WIDEST_BEAM), 1)
        beam = [written := _State(0, 0, (), 0)]
        for at in range(len(self._calls)):
            written = self._after_call(written, at)
            following = sorted(each for state in beam for each in self._successors(state))
            beam = sorted({each.done: each for each in reversed(following)}.values())[:width]
        return [
            self._calls[at] for at in (beam[0] if beam[0].peak < written.peak else written).order
        ]

    def _successors(self, state: _State) -> Iterator[_State]:
        for at, after in enumerate(self._after):
            if not state.done >> at & 1 and after & state.done == after:
                yield self._after_call(state, at)

    def _after_call(self, state: _State, at: int) -> _State:
        call, done = self._calls[at], state.done | 1 << at
        during = state.alive + sum(_size(x) for x in call.writes if x not in call.reads)
        touched = {*call.reads, *call.writes} - self._needed_later
        freed = sum(_size(x) for x in touched if not self._readers.get(x, 0) & ~done)
        return _State(max(state.peak, during), during - freed, (*state.order, at), done)


def _size(buffer: Buffer) -> int:
    return typical(buffer.nbytes) if buffer.place is Place.WORKSPACE else 0
