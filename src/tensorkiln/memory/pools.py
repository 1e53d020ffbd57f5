"""From a plan over several pools to offsets that count through them."""

from collections.abc import Sequence

from tensorkiln.errors import OptionError
from tensorkiln.memory.liveness import Lifetime
from tensorkiln.memory.placement import POOL_SPACING, Plan
from tensorkiln.program import Buffer, FilledPool, MemoryPool
from tensorkiln.symbolic import round_up

_NAMED_TENSORS = 6


class PoolOverflow(OptionError):
    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


def closed_up(plan: Plan, pools: Sequence[MemoryPool]) -> tuple[Plan, list[FilledPool]]:
    filled, start = [], 0
    for number, pool in enumerate(pools):
        inside = {x: at % POOL_SPACING for x, at in plan.items() if at // POOL_SPACING == number}
        nbytes = max((at + piece.size for piece, at in inside.items()), default=0)
        if pool.size is not None and nbytes > pool.size:
            raise PoolOverflow(_overflow(pool, inside, nbytes), start + nbytes)
        filled.append(FilledPool(pool, start := round_up(start, pool.alignment), nbytes))
        start += nbytes
    return {
        x: filled[at // POOL_SPACING].start + at % POOL_SPACING for x, at in plan.items()
    }, filled


def _overflow(pool: MemoryPool, inside: Plan, nbytes: int) -> str:
    def beside(piece: Lifetime) -> list[Lifetime]:
        return [x for x in inside if x.first <= piece.first <= x.last and x.buffers]

    pieces = sorted((x for x in inside if x.buffers), key=lambda piece: -piece.size)
    worst = max(pieces, key=lambda piece: sum(x.size for x in beside(piece)), default=None)
    largest = sorted(beside(worst), key=lambda piece: -piece.size) if worst else []
    lines = [f"{x.size} bytes: {_describe(x.buffers[0])}" for x in largest[:_NAMED_TENSORS]]
    head = f"pool {pool.name!r} has {pool.size} bytes, but needs {nbytes}."
    if pool.constant or not worst:
        return "\n  ".join(
            [f"{head} The largest tensors there:", *lines, "Enlarge it or add a pool."]
        )
    made = (x.buffers[0].origin for x in reversed(largest) if x.first == worst.first)
    layer = next(filter(None, made), worst.buffers[0].name)
    advice = "Enlarge it or add a pool. A model needs least with goal='memory' and io_in_workspace."
    return "\n  ".join([f"{head} {layer} needs most, with these tensors:", *lines, advice])


def _describe(buffer: Buffer) -> str:
    return f"{buffer.dtype}{list(buffer.shape)}, {buffer.origin or buffer.name}"


def side_by_side(sizes: dict[Buffer, int], header: int, pools: Sequence[MemoryPool]) -> Plan:
    """For what lives for ever. Each goes into the first pool that has room, after the `header`."""
    ends, plan = [header, *[0] * (len(pools) - 1)], {Lifetime([], header, 0, 0): 0}
    for buffer, size in sizes.items():
        starts = [round_up(end, pool.alignment) for end, pool in zip(ends, pools)]
        fitting = (
            at
            for at, pool in enumerate(pools)
            if pool.size is None or starts[at] + size <= pool.size
        )
        number = next(fitting, len(pools) - 1)
        plan[Lifetime([buffer], size, 0, 0)] = number * POOL_SPACING + starts[number]
        ends[number] = starts[number] + size
    return plan
