"""Offsets in the workspace and in the weights."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate

from tensorkiln.loop import Buffer, Place, Program
from tensorkiln.memory.liveness import Lifetime, lifetimes, live_peak, size_of

WEIGHTS_HEADER_BYTES = 64
_CALLS_PER_BUCKET = 32


@dataclass(frozen=True)
class Footprint:
    shared_bytes: int
    """All that one thread needs."""
    scratch_bytes: int
    """What each further thread adds."""
    live_peak_bytes: int
    weight_bytes: int


def plan_memory(program: Program) -> Program:
    """Working in place lengthens lifetimes, which now and then costs more than it saves."""
    plans = (_fill_gaps(lifetimes(program, in_place)) for in_place in (True, False))
    offsets = dict.fromkeys(program.buffers(Place.WORKSPACE), 0) | min(plans, key=_extent)
    weights = program.buffers(Place.WEIGHTS)
    offsets.update(zip(weights, accumulate(map(size_of, weights), initial=WEIGHTS_HEADER_BYTES)))
    return replace(program, offsets=offsets)


def footprint(program: Program) -> Footprint:
    return Footprint(
        _extent({buffer: program.offsets[buffer] for buffer in program.buffers(Place.WORKSPACE)}),
        max((size_of(call.scratch) for call in program.calls if call.scratch), default=0),
        live_peak(program),
        WEIGHTS_HEADER_BYTES + sum(map(size_of, program.buffers(Place.WEIGHTS))),
    )


def _extent(offsets: dict[Buffer, int]) -> int:
    return max((offset + size_of(buffer) for buffer, offset in offsets.items()), default=0)


def _fill_gaps(pieces: list[Lifetime]) -> dict[Buffer, int]:
    """Largest first, each into the tightest gap among those that are alive at the same time."""
    placed: dict[Lifetime, int] = {}
    by_time: defaultdict[int, list[Lifetime]] = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: -piece.size):
        buckets = range(piece.first // _CALLS_PER_BUCKET, piece.last // _CALLS_PER_BUCKET + 1)
        near = (other for bucket in buckets for other in by_time[bucket])
        taken = {
            (placed[x], x.size) for x in near if x.first <= piece.last and piece.first <= x.last
        }
        placed[piece] = _tightest_gap(sorted(taken), piece.size)
        for bucket in buckets:
            by_time[bucket].append(piece)
    return {buffer: offset for piece, offset in placed.items() for buffer in piece.buffers}


def _tightest_gap(taken: list[tuple[int, int]], size: int) -> int:
    gaps, end = [], 0
    for offset, length in taken:
        if offset - end >= size:
            gaps.append((offset - end, end))
        end = max(end, offset + length)
    return min(gaps)[1] if gaps else end
