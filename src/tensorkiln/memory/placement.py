"""Offsets for lifetimes: as numbers, or as formulas in the sizes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeAlias

from tensorkiln.memory.liveness import Lifetime
from tensorkiln.program import MemoryPool
from tensorkiln.symbolic import Dim, round_up

_STEPS_PER_BUCKET = 32
POOL_SPACING = 2**64
"""While planning, pool number n starts at n times this, so a lower offset is always better."""

Plan: TypeAlias = dict[Lifetime, int]


class _Placed:
    """Finds the pieces that are alive together with another."""

    def __init__(self) -> None:
        self._alive: defaultdict[int, list[Lifetime]] = defaultdict(list)
        self._starting: defaultdict[int, list[Lifetime]] = defaultdict(list)

    def add(self, piece: Lifetime) -> None:
        buckets = self._buckets(piece)
        self._starting[buckets[0]].append(piece)
        for bucket in buckets:
            self._alive[bucket].append(piece)

    def beside(self, piece: Lifetime) -> Iterator[Lifetime]:
        first, *later = self._buckets(piece)
        near = chain(self._alive[first], *(self._starting[bucket] for bucket in later))
        return (x for x in near if x.first <= piece.last and piece.first <= x.last)

    @staticmethod
    def _buckets(piece: Lifetime) -> range:
        return range(piece.first // _STEPS_PER_BUCKET, piece.last // _STEPS_PER_BUCKET + 1)


def extent(plan: Plan) -> int:
    return max((offset + piece.size for piece, offset in plan.items()), default=0)


def fill_gaps(pieces: Sequence[Lifetime], pools: Sequence[MemoryPool]) -> Plan:
    """Each in turn goes as low as it can. The last pool takes what fits nowhere, and overflows."""
    offsets: Plan = {}
    placed = _Placed()
    for piece in pieces:
        offsets[piece] = _lowest(
            sorted(_barred(piece, x, offsets[x]) for x in placed.beside(piece)), piece.size, pools
        )
        placed.add(piece)
    return offsets


def _barred(piece: Lifetime, other: Lifetime, offset: int) -> tuple[int, int]:
    """The piece cannot start strictly between these two."""
    below, above = piece.leads.get(other, piece.size), other.leads.get(piece, other.size)
    return offset - min(below, piece.size), offset + min(above, other.size)


def _lowest(barred: list[tuple[int, int]], size: int, pools: Sequence[MemoryPool]) -> int:
    for number, pool in enumerate(pools):
        start = number * POOL_SPACING
        for low, high in barred:
            if low < start < high:
                start = round_up(high, pool.alignment)
        if pool.size is None or start % POOL_SPACING + size <= pool.size:
            break
    return start


def conflicts(pieces: Sequence[Lifetime]) -> dict[Lifetime, int]:
    """For each, the bytes that are alive together with it at some time."""
    placed = _Placed()
    for piece in pieces:
        placed.add(piece)
    return {piece: sum(other.size for other in placed.beside(piece)) for piece in pieces}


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
