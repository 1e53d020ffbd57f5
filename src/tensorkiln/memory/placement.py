"""Offsets for lifetimes: as numbers, or as formulas in the sizes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from random import Random

from tensorkiln.memory.liveness import Lifetime, peak
from tensorkiln.symbolic import Dim

_STEPS_PER_BUCKET = 32
_MOST_TRIES = 200
_MOST_PLACEMENTS = 10_000


class _Placed:
    """Finds the pieces that are alive together with another."""

    def __init__(self) -> None:
        self._by_time: defaultdict[int, list[Lifetime]] = defaultdict(list)

    def add(self, piece: Lifetime) -> None:
        for bucket in self._buckets(piece):
            self._by_time[bucket].append(piece)

    def beside(self, piece: Lifetime) -> Iterator[Lifetime]:
        near = dict.fromkeys(x for bucket in self._buckets(piece) for x in self._by_time[bucket])
        return (x for x in near if x.first <= piece.last and piece.first <= x.last)

    @staticmethod
    def _buckets(piece: Lifetime) -> range:
        return range(piece.first // _STEPS_PER_BUCKET, piece.last // _STEPS_PER_BUCKET + 1)


def place(pieces: list[Lifetime]) -> dict[Lifetime, int]:
    """Largest first. While that wastes room, try other orders among the pieces near the top."""
    order = sorted(pieces, key=lambda piece: -piece.size)
    best, least, random = fill_gaps(order), peak(pieces), Random(0)
    for _ in range(min(_MOST_TRIES, _MOST_PLACEMENTS // (len(pieces) + 1))):
        if (top := extent(best)) <= least:
            break
        highest = random.choice([x for x in order if best[x] + x.size == top])
        near = [
            at
            for at, x in enumerate(order)
            if x.first <= highest.last + 2 and highest.first <= x.last + 2
        ]
        tried = order.copy()
        tried.insert(random.choice(near), tried.pop(random.choice(near)))
        if extent(plan := fill_gaps(tried)) <= top:
            order, best = tried, plan
    return best


def extent(plan: dict[Lifetime, int]) -> int:
    return max((offset + piece.size for piece, offset in plan.items()), default=0)


def fill_gaps(pieces: list[Lifetime]) -> dict[Lifetime, int]:
    """Each in turn goes into the tightest gap among those that are alive at the same time."""
    offsets: dict[Lifetime, int] = {}
    placed = _Placed()
    for piece in pieces:
        taken = sorted((offsets[other], other.size) for other in placed.beside(piece))
        offsets[piece] = _tightest_gap(taken, piece.size)
        placed.add(piece)
    return offsets


def _tightest_gap(taken: list[tuple[int, int]], size: int) -> int:
    gaps, end = [], 0
    for offset, length in taken:
        if offset - end >= size:
            gaps.append((offset - end, end))
        end = max(end, offset + length)
    return min(gaps)[1] if gaps else end


def stack_like(
    example: dict[Lifetime, int],
    size_of: Callable[[Lifetime], Dim],
    highest: Callable[[list[Dim]], Dim],
) -> dict[Lifetime, Dim]:
    """Keep the example's order, each piece resting on those below it. That is safe at any size."""
    offsets: dict[Lifetime, Dim] = {}
    bits = {piece: 1 << number for number, piece in enumerate(example)}
    under: dict[Lifetime, int] = {}
    placed = _Placed()
    for piece in sorted(example, key=example.__getitem__):
        below, buried = list(placed.beside(piece)), 0
        for other in below:
            buried |= under[other]
        offsets[piece] = highest([offsets[x] + size_of(x) for x in below if not bits[x] & buried])
        under[piece] = buried | sum(bits[other] for other in below)
        placed.add(piece)
    return offsets
