"""What the user asks of the memory plan."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from tensorkiln.errors import OptionError
from tensorkiln.memory.liveness import Lifetime
from tensorkiln.memory.placement import POOL_SPACING, Plan
from tensorkiln.memory.strategies import PLANNERS, Planner
from tensorkiln.program import MemoryPool

OwnPlanner: TypeAlias = Callable[[Sequence[Lifetime]], Sequence[int | tuple[str, int]]]
"""For each piece an offset, or a pool's name and an offset."""

_LARGEST_ALIGNMENT = 4096


@dataclass(frozen=True)
class Policy:
    pools: tuple[MemoryPool, ...] = ()
    planner: Planner = PLANNERS["hill_climb"]
    io_in_workspace: bool = False
    alignment: int = 64
    """Where no pool says otherwise."""

    @staticmethod
    def of(
        pools: Sequence[MemoryPool | Mapping[str, Any]],
        planner: str | OwnPlanner,
        io_in_workspace: bool,
        alignment: int,
    ) -> "Policy":
        if isinstance(pools, str) or not isinstance(pools, Sequence):
            raise OptionError("pools must be a list, such as [{'name': 'sram', 'size': 65536}].")
        checked = tuple(map(_checked, pools))
        if len({pool.name for pool in checked}) < len(checked):
            raise OptionError("two pools have the same name.")
        if not (callable(planner) or (isinstance(planner, str) and planner in PLANNERS)):
            raise OptionError(
                f"there is no planner {planner!r}. Use {', '.join(PLANNERS)} or a function."
            )
        chosen = partial(_own, planner) if callable(planner) else PLANNERS[planner]
        return Policy(checked, chosen, bool(io_in_workspace), alignment)

    @property
    def has_own_planner(self) -> bool:
        return self.planner not in PLANNERS.values()

    @property
    def budget(self) -> int | None:
        """The most bytes that the pools allow the workspace."""
        sizes = [pool.size for pool in self.in_use(constant=False)]
        return None if None in sizes else sum(filter(None, sizes))

    def given(self, constant: bool) -> list[MemoryPool]:
        return [pool for pool in self.pools if pool.constant == constant]

    def in_use(self, constant: bool) -> list[MemoryPool]:
        return self.given(constant) or [
            MemoryPool("all", alignment=self.alignment, constant=constant)
        ]


def _checked(given: MemoryPool | Mapping[str, Any]) -> MemoryPool:
    try:
        pool = given if isinstance(given, MemoryPool) else MemoryPool(**given)
    except TypeError:
        raise OptionError(
            f"{given!r} is no pool. Its keys are name, size, alignment, section and constant."
        ) from None
    if not re.fullmatch(r"[a-z][a-z0-9_]*", str(pool.name)):
        raise OptionError(f"pool name {pool.name!r} must be a C name in lower case.")
    if pool.size is not None and not (isinstance(pool.size, int) and pool.size >= 0):
        raise OptionError(f"the size of pool {pool.name!r} must be a number of bytes.")
    if pool.alignment not in [8 << power for power in range(_LARGEST_ALIGNMENT.bit_length() - 3)]:
        raise OptionError(
            f"pool {pool.name!r} must be aligned to a power of two from 8 to {_LARGEST_ALIGNMENT}."
        )
    if pool.section is not None and not re.fullmatch(r"[\w.$]+", str(pool.section), re.ASCII):
        raise OptionError(f"section {pool.section!r} must be a plain name, such as '.dtcm'.")
    return pool


def _own(planner: OwnPlanner, pieces: Sequence[Lifetime], pools: Sequence[MemoryPool]) -> Plan:
    places, names = planner(list(pieces)), [pool.name for pool in pools]
    try:
        pairs = [each if isinstance(each, tuple) else (names[0], each) for each in places]
        offsets = [
            names.index(name) * POOL_SPACING + range(2**62).index(offset) for name, offset in pairs
        ]
        return dict(zip(pieces, offsets, strict=True))
    except (TypeError, ValueError, IndexError):
        raise OptionError(
            "a planner must return an offset, or (pool, offset), for each piece."
        ) from None
