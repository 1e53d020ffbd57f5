"""Decides where each buffer lies: in the weights, in the workspace, or in allocated memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tensorkiln.errors import OptionError
from tensorkiln.memory.allocations import with_allocations
from tensorkiln.memory.liveness import Lifetime, Timeline, lifetimes, peak
from tensorkiln.memory.placement import Plan, extent, stack_like
from tensorkiln.memory.policy import Policy
from tensorkiln.memory.pools import closed_up, side_by_side
from tensorkiln.program import Buffer, FilledPool, MemoryPool, Place, Program
from tensorkiln.program.guards import LARGEST_PRODUCT, guards
from tensorkiln.program.steps import Define, Guard, Step
from tensorkiln.symbolic import (
    Atom,
    Dim,
    Function,
    Symbol,
    from_atom,
    maximum,
    provably_le,
    round_up,
    substitute,
    symbols_in,
    upper_bound,
)

WEIGHTS_HEADER_BYTES = 64
_EXAMPLE_SIZE = 50
_FEW = 4
_MOST_RESERVED = 2**30
"""For a tensor whose size depends on data, unless the model needs a larger one anyway."""


@dataclass(frozen=True)
class Footprint:
    workspace_bytes: int | None
    """For one thread. `None` if it depends on the inputs."""
    live_peak_bytes: int | None
    weight_bytes: int
    state_bytes: int


def plan_memory(
    program: Program, has_workspace: bool = True, policy: Policy | None = None
) -> Program:
    """Without a workspace, every buffer is allocated when it is first written."""
    policy, timeline = policy or Policy(), Timeline(program.steps)
    pools = policy.in_use(constant=False)
    sizes = _planned_sizes(program, min(pool.alignment for pool in pools)) if has_workspace else {}
    is_fixed = len(sizes) == len(program.buffers(Place.WORKSPACE)) and not symbols_in(
        *sizes.values()
    )
    if not is_fixed and (policy.given(constant=False) or policy.has_own_planner):
        raise OptionError(
            "pools and planners need a workspace of fixed size. Fix or bound sizes with `dims`, "
            "and use the aot or the graph executor."
        )
    if program.caches and (symbols_in(*sizes.values()) or not has_workspace):
        raise OptionError("a cache needs a workspace of fixed size. Use the aot executor.")
    entry = _Entry(program, sizes)
    plan, filled = closed_up(
        _plan_for_example(program, timeline, sizes, policy), pools, timeline.steps
    )
    places: Mapping[Lifetime, Dim] = plan
    if symbols_in(*sizes.values()):
        places = stack_like(plan, lambda piece: sizes[piece.buffers[0]], entry.highest)
    offsets = {buffer: offset for piece, offset in places.items() for buffer in piece.buffers}
    shared = entry.highest([offset + sizes[buffer] for buffer, offset in offsets.items()])
    scratch = entry.highest([sizes.get(call.scratch, 0) for call in program.calls if call.scratch])
    weights, constant = _lasting(
        program, Place.WEIGHTS, WEIGHTS_HEADER_BYTES, policy.in_use(constant=True)
    )
    state, _ = _lasting(program, Place.STATE, 0, [MemoryPool("state", alignment=8)])
    planned = replace(
        program,
        entry=tuple(entry.steps),
        pools=tuple(each for each in (*filled, *constant) if each.pool in policy.pools),
        offsets=offsets | weights | state,
        shared_bytes=shared,
        scratch_bytes=scratch,
        alignment=min(pool.alignment for pool in pools),
    )
    return with_allocations(planned, timeline)


def footprint(program: Program) -> Footprint:
    weight_bytes = _end(program, Place.WEIGHTS, WEIGHTS_HEADER_BYTES)
    state_bytes = _end(program, Place.STATE, 0)
    is_all_planned = all(buffer in program.offsets for buffer in program.buffers(Place.WORKSPACE))
    if not (is_all_planned and isinstance(program.shared_bytes, int)):
        return Footprint(None, None, weight_bytes, state_bytes)
    sizes = {x: _largest(size) for x, size in _planned_sizes(program, program.alignment).items()}
    most = peak(lifetimes(Timeline(program.steps), sizes, in_place=False))
    return Footprint(program.shared_bytes, most, weight_bytes, state_bytes)


def _end(program: Program, place: Place, least: int) -> int:
    ends = (_largest(program.offsets[x] + x.nbytes) for x in program.buffers(place))
    return round_up(max(ends, default=least), 8)


def _lasting(
    program: Program, place: Place, header: int, pools: Sequence[MemoryPool]
) -> tuple[dict[Buffer, Dim], list[FilledPool]]:
    sizes = {buffer: round_up(_largest(buffer.nbytes), 8) for buffer in program.buffers(place)}
    plan, filled = closed_up(side_by_side(sizes, header, pools), pools)
    return {buffer: offset for piece, offset in plan.items() for buffer in piece.buffers}, filled


def _plan_for_example(
    program: Program, timeline: Timeline, sizes: Mapping[Buffer, Dim], policy: Policy
) -> Plan:
    """Working in place lengthens lifetimes, which now and then costs more than it saves."""
    numbers = {buffer: _for_example(size) for buffer, size in sizes.items()}
    ways = [True] if policy.has_own_planner else [True, False]
    pools = policy.in_use(constant=False)
    return min(
        (policy.planner(lifetimes(timeline, numbers, way), pools) for way in ways), key=extent
    )


def _for_example(size: Dim) -> int:
    example = {each: each.nearest(_EXAMPLE_SIZE) for each in symbols_in(size)}
    return int(min(max(upper_bound(substitute(size, example)), 0), LARGEST_PRODUCT))


def _planned_sizes(program: Program, alignment: int) -> dict[Buffer, Dim]:
    """The room for each buffer that can be sized on entry. The user's bounds make it a number.

    The model's own do not: `min(n, 10**9)` is how an exporter says "all of n".
    """
    sizes = _sized_on_entry(program)
    is_bounded = all(each.high is not None for each in symbols_in(*sizes.values()))
    if is_bounded and all(math.isfinite(upper_bound(size)) for size in sizes.values()):
        return {x: round_up(_largest(size), alignment) for x, size in sizes.items()}
    # A formula may go negative for inputs that its branch would refuse.
    return {x: round_up(maximum(size, 0), alignment) for x, size in sizes.items()}


def _sized_on_entry(program: Program) -> dict[Buffer, Dim]:
    """Without those whose limit is out of all proportion to the rest of the model."""
    buffers = program.buffers(Place.WORKSPACE)
    certain = {x for x in (*program.inputs, *buffers) if program.is_known_on_entry(x.nbytes)}
    most = max([_MOST_RESERVED, *(_at_bounds(x.nbytes) for x in certain)])
    sizes = {x: size for x in buffers if (size := _on_entry(program, x.nbytes)) is not None}
    return {x: size for x, size in sizes.items() if _at_bounds(size) <= most}


def _at_bounds(size: Dim) -> float:
    """A symbol that has none counts as its example."""
    example = {x: x.nearest(_EXAMPLE_SIZE) for x in symbols_in(size) if x.high is None}
    return upper_bound(substitute(size, example))


def _on_entry(program: Program, size: Dim) -> Dim | None:
    """A size from data counts as its limit, unless that would be multiplied by another limit."""
    while late := symbols_in(size).difference(program.dims):
        if late <= program.limits.keys() and all(x.high is not None for x in symbols_in(size)):
            return _largest(size)
        if not late <= program.limits.keys() or _degree(size, late) > 1:
            return None
        limits = {each: program.limits[each] for each in late}
        bounded = {each: from_atom(replace(each, high=limit)) for each, limit in limits.items()}
        if not provably_le(substitute(size, bounded), size := substitute(size, limits)):
            return None
    return size


def _degree(dim: Dim, symbols: frozenset[Symbol]) -> int:
    def of_atom(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return int(atom in symbols)
        return max(_degree(argument, symbols) for argument in atom.arguments)

    return 0 if isinstance(dim, int) else max(sum(map(of_atom, atoms)) for atoms, _ in dim.terms)


def _largest(size: Dim) -> int:
    if (high := upper_bound(size)) > LARGEST_PRODUCT:
        raise OptionError("the sizes allow a tensor that no machine can hold. Lower their bounds.")
    return max(int(high), 0)


class _Entry:
    """The steps that compute the offsets when a run begins."""

    def __init__(self, program: Program, sizes: Mapping[Buffer, Dim]) -> None:
        self.steps: list[Step] = list(program.entry)
        done = {step.factors for step in self.steps if isinstance(step, Guard)}
        self.steps += [guard for size in sizes.values() for guard in guards(size, done)]
        self._named: dict[frozenset[Dim], Dim] = {}

    def highest(self, ends: list[Dim]) -> Dim:
        """A long sum, or a maximum that stays symbolic, is named to keep later formulas short."""
        distinct = dict.fromkeys(ends)
        if not symbols_in(*distinct) or (len(distinct) < 2 and len(symbols_in(*distinct)) <= _FEW):
            return maximum(*distinct) if distinct else 0
        if (key := frozenset(distinct)) not in self._named:
            name = Symbol(f"offset#{len(self._named)}")
            most = from_atom(Function("max", tuple(distinct))) if len(distinct) > 1 else ends[0]
            self.steps.append(Define((name,), (most,)))
            self._named[key] = from_atom(name)
        return self._named[key]
