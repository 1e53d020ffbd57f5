"""The planners. Each finds an order in which to fill gaps."""

from collections.abc import Callable, Sequence
from random import Random
from typing import TypeAlias

from tensorkiln.memory.liveness import Lifetime, peak
from tensorkiln.memory.placement import Plan, conflicts, extent, fill_gaps
from tensorkiln.program import MemoryPool

Planner: TypeAlias = Callable[[Sequence[Lifetime], Sequence[MemoryPool]], Plan]

_MOST_TRIES = 600
_MOST_PLACEMENTS = 15_000
_NEAR = 2
"""In steps."""


def greedy_by_size(pieces: Sequence[Lifetime], pools: Sequence[MemoryPool]) -> Plan:
    return fill_gaps(sorted(pieces, key=lambda piece: -piece.size), pools)


def greedy_by_conflicts(pieces: Sequence[Lifetime], pools: Sequence[MemoryPool]) -> Plan:
    return fill_gaps(sorted(pieces, key=conflicts(pieces).__getitem__, reverse=True), pools)


def hill_climb(pieces: Sequence[Lifetime], pools: Sequence[MemoryPool]) -> Plan:
    """From the best greedy plan, try other orders among the pieces near the one that is on top.

    Where layers overlap, going backwards is a good start: each input then rests on its output.
    Scratch would come between the two, so it waits.
    """
    best, random = greedy_by_size(pieces, pools), Random(0)
    least = 0 if any(piece.leads for piece in pieces) else peak(pieces)
    if extent(best) > least:
        backwards = fill_gaps(sorted(pieces, key=lambda x: (x.first == x.last, -x.first)), pools)
        best = min(best, greedy_by_conflicts(pieces, pools), backwards, key=extent)
    for _ in range(min(_MOST_TRIES, _MOST_PLACEMENTS // (len(pieces) + 1))):
        if (top := extent(best)) <= least:
            break
        order = list(best)
        highest = random.choice([piece for piece in order if best[piece] + piece.size == top])
        first, last = highest.first - _NEAR, highest.last + _NEAR
        near = [at for at, piece in enumerate(order) if piece.first <= last and first <= piece.last]
        order.insert(random.choice(near), order.pop(random.choice(near)))
        best = min(fill_gaps(order, pools), best, key=extent)
    return best


PLANNERS = {each.__name__: each for each in (greedy_by_size, greedy_by_conflicts, hill_climb)}
