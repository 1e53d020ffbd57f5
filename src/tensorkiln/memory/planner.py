"""Decides where each buffer lies: in the weights, in the workspace, or in allocated memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

from tensorkiln.errors import OptionError
from tensorkiln.loop import Buffer, Place, Program
from tensorkiln.loop.guards import LARGEST_PRODUCT, guards
from tensorkiln.loop.statements import aligned
from tensorkiln.loop.steps import Define, Guard, Step
from tensorkiln.memory.allocations import with_allocations
from tensorkiln.memory.liveness import Lifetime, Timeline, lifetimes, peak
from tensorkiln.memory.placement import extent, place, stack_like
from tensorkiln.symbolic import (
    Atom,
    Call,
    Dim,
    Symbol,
    from_atom,
    interval,
    maximum,
    provably_le,
    substitute,
    symbols_in,
)

WEIGHTS_HEADER_BYTES = 64
_EXAMPLE_SIZE = 50


@dataclass(frozen=True)
class Footprint:
    workspace_bytes: int | None
    """For one thread. `None` if it depends on the inputs."""
    live_peak_bytes: int | None
    weight_bytes: int


def plan_memory(program: Program, has_workspace: bool = True) -> Program:
    """Without a workspace, every buffer is allocated when it is first written."""
    timeline, sizes = Timeline(program.steps), _planned_sizes(program) if has_workspace else {}
    entry, plan = _Entry(program, sizes), _plan_for_example(program, timeline, sizes)
    places: Mapping[Lifetime, Dim] = plan
    if symbols_in(*sizes.values()):
        places = stack_like(plan, lambda piece: sizes[piece.buffers[0]], entry.highest)
    offsets = {buffer: offset for piece, offset in places.items() for buffer in piece.buffers}
    shared = entry.highest([offset + sizes[buffer] for buffer, offset in offsets.items()])
    scratch = entry.highest([sizes.get(call.scratch, 0) for call in program.calls if call.scratch])
    planned = replace(
        program,
        entry=tuple(entry.steps),
        offsets=offsets | _weight_offsets(program),
        shared_bytes=shared,
        scratch_bytes=scratch,
    )
    return with_allocations(planned, timeline)


def footprint(program: Program) -> Footprint:
    weights = (_largest(aligned(buffer.nbytes)) for buffer in program.buffers(Place.WEIGHTS))
    weight_bytes = WEIGHTS_HEADER_BYTES + sum(weights)
    is_all_planned = all(buffer in program.offsets for buffer in program.buffers(Place.WORKSPACE))
    if not (is_all_planned and isinstance(program.shared_bytes, int)):
        return Footprint(None, None, weight_bytes)
    sizes = {buffer: _largest(size) for buffer, size in _planned_sizes(program).items()}
    return Footprint(
        program.shared_bytes,
        peak(lifetimes(Timeline(program.steps), sizes, in_place=False)),
        weight_bytes,
    )


def _plan_for_example(
    program: Program, timeline: Timeline, sizes: Mapping[Buffer, Dim]
) -> dict[Lifetime, int]:
    """Working in place lengthens lifetimes, which now and then costs more than it saves."""
    example = {each: each.nearest(_EXAMPLE_SIZE) for each in program.dims}
    numbers = {buffer: _largest(substitute(size, example)) for buffer, size in sizes.items()}
    return min((place(lifetimes(timeline, numbers, x)) for x in (True, False)), key=extent)


def _planned_sizes(program: Program) -> dict[Buffer, Dim]:
    """The room for each buffer that can be sized on entry. Bounds make it a number."""
    sizes = {x: _on_entry(program, x.nbytes) for x in program.buffers(Place.WORKSPACE)}
    # A formula may go negative for inputs that its branch would refuse.
    known = {x: aligned(maximum(size, 0)) for x, size in sizes.items() if size is not None}
    if any(math.isinf(interval(size)[1]) for size in known.values()):
        return known
    return {buffer: _largest(size) for buffer, size in known.items()}


def _on_entry(program: Program, size: Dim) -> Dim | None:
    """A size from data counts as its limit, unless that would be multiplied by another limit."""
    while late := symbols_in(size).difference(program.dims):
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
    if (high := interval(size)[1]) > LARGEST_PRODUCT:
        raise OptionError("the sizes allow a tensor that no machine can hold. Lower their bounds.")
    return max(int(high), 0)


def _weight_offsets(program: Program) -> dict[Buffer, Dim]:
    weights = program.buffers(Place.WEIGHTS)
    sizes = (aligned(buffer.nbytes) for buffer in weights)
    return dict(zip(weights, accumulate(sizes, initial=WEIGHTS_HEADER_BYTES)))


class _Entry:
    """The steps that compute the offsets when a run begins."""

    def __init__(self, program: Program, sizes: Mapping[Buffer, Dim]) -> None:
        self.steps: list[Step] = list(program.entry)
        done = {step.factors for step in self.steps if isinstance(step, Guard)}
        self.steps += [guard for size in sizes.values() for guard in guards(size, done)]
        self._named: dict[frozenset[Dim], Dim] = {}

    def highest(self, ends: list[Dim]) -> Dim:
        """A maximum that stays symbolic gets a name, which keeps later formulas short."""
        distinct = dict.fromkeys(ends)
        if len(distinct) < 2 or not symbols_in(*distinct):
            return maximum(*distinct) if distinct else 0
        if (key := frozenset(distinct)) not in self._named:
            name = Symbol(f"offset#{len(self._named)}")
            self.steps.append(Define((name,), (from_atom(Call("max", tuple(distinct))),)))
            self._named[key] = from_atom(name)
        return self._named[key]
