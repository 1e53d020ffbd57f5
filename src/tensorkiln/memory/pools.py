"""From a plan over several pools to offsets that count through them."""

from collections.abc import Sequence

from tensorkiln.errors import OptionError
from tensorkiln.memory.liveness import Lifetime
from tensorkiln.memory.placement import POOL_SPACING, Plan
from tensorkiln.program import Buffer, Call, FilledPool, MemoryPool
from tensorkiln.program.steps import Step
from tensorkiln.symbolic import round_up

_NAMED_TENSORS = 6


class PoolOverflow(OptionError):
    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


def closed_up(
    plan: Plan, pools: Sequence[MemoryPool], steps: Sequence[Step] = ()
) -> tuple[Plan, list[FilledPool]]:
    filled, start = [], 0
    for number, pool in enumerate(pools):
        inside = {x: at % POOL_SPACING for x, at in plan.items() if at // POOL_SPACING == number}
        nbytes = max((at + piece.size for piece, at in inside.items()), default=0)
        if pool.size is not None and nbytes > pool.size:
            raise PoolOverflow(_overflow(pool, inside, nbytes, steps), start + nbytes)
        filled.append(FilledPool(pool, start := round_up(start, pool.alignment), nbytes))
        start += nbytes
    return {
        x: filled[at // POOL_SPACING].start + at % POOL_SPACING for x, at in plan.items()
    }, filled


def _overflow(pool: MemoryPool, inside: Plan, nbytes: int, steps: Sequence[Step]) -> str:
    def alive(time: int) -> list[Lifetime]:
        return [x for x in inside if x.first <= time <= x.last and x.buffers]

    calls = {at: step for at, step in enumerate(steps) if isinstance(step, Call)}
    worst = max(calls, key=lambda time: sum(x.size for x in alive(time)), default=0)
    largest = sorted(alive(worst), key=lambda piece: -piece.size)[:_NAMED_TENSORS]
    lines = [f"{piece.size} bytes: {_describe(piece.buffers[0])}" for piece in largest]
    origins = calls[worst].source.origins if calls else ()
    layers = " to ".join(dict.fromkeys((*origins[:1], *origins[-1:])))
    where = f"{layers} needs most, for these tensors" if layers else "The largest tensors there"
    advice = "" if pool.constant else " A model needs least with goal='memory' and io_in_workspace."
    head = f"pool {pool.name!r} has {pool.size} bytes, but needs {nbytes}. {where}:"
    return "\n  ".join([head, *lines, f"Enlarge it or add a pool.{advice}"])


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
