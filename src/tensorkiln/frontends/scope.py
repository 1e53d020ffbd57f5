"""The graph or region that a frontend is building: its run-time sizes, branches and loops."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from operator import add, ne
from typing import Any

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64, is_integer
from tensorkiln.errors import ModelError, require
from tensorkiln.frontends.causes import Cause, Lineage, Undecided
from tensorkiln.frontends.conventions import known_length, one_number
from tensorkiln.frontends.shared.precision import Precisions
from tensorkiln.graph import Graph, Input, Node, TensorType, Value, apply, unvisited
from tensorkiln.ops.control import failing_like
from tensorkiln.portable.dynamic_to_static import StaticSweep
from tensorkiln.symbolic import (
    LARGEST_SIZE,
    Condition,
    Dim,
    Symbol,
    as_symbol,
    from_atom,
    symbols_in,
)

Branch = Callable[["Scope"], Sequence[Value]]
Body = Callable[["Scope", Dim, Sequence[Value]], Sequence[Value]]
"""From the trip's number and the carried values, their successors and then the values to stack."""

RANK_CHANGES = (
    "with this data a result would lose an axis, but its rank is fixed when compiling. "
    "Export the model with squeezes of named axes that are always 1"
)


class Scope:
    def __init__(self, outer: Scope | None = None) -> None:
        self.sweep: StaticSweep = StaticSweep(outer.sweep if outer else None)
        self.origin: str | None = outer.origin if outer else None
        self.numbers: Iterator[int] = outer.numbers if outer else count(1)
        self.lineage: Lineage = outer.lineage if outer else Lineage()
        self.precisions: Precisions = outer.precisions if outer else Precisions()
        self._grown: dict[Hashable, list[list[bool]]] | None = outer._grown if outer else None
        """Inside a loop, which carried axes changed when each inner loop was last built."""
        self.vocabulary: dict[str, int] = outer.vocabulary if outer else {}
        """The number of each string in the model."""
        self.lessons: dict[Hashable, Any] = outer.lessons if outer else {}
        """What converters learnt from building a region, for when one around it is built again."""
        self._bound: ChainMap[tuple[Value, int], list[Dim]] = ChainMap(
            {}, *(outer._bound.maps if outer else ())
        )

    def settle(self, *values: Value) -> tuple[Value, ...]:
        return self.sweep.settle(values, self.origin)

    def known_part(self, value: Value, role: str) -> list[Dim | None]:
        """The elements of an integer tensor, with `None` for those that depend on data."""
        require(is_integer(value.dtype), f"{role} must be integers, not {value.dtype}")
        (value,) = self.settle(value)
        source = ops.unreshaped(value)
        if ops.is_known(source):
            return list(ops.contents(source).reshape(-1).tolist())
        if isinstance(source.op, ops.Concat) and source.rank == 1 and source.type.is_static:
            return [size for part in source.operands for size in self.known_part(part, role)]
        return [None] * known_length(value, role)

    def sizes(self, value: Value, role: str, low: int = 0, at_most: Dim | None = None) -> list[Dim]:
        """The same, with a new symbol for each that is not known. One below `low` is an error."""
        known = self.known_part(value, role)
        if None in known:
            (flat,) = self.settle(ops.reshape(ops.cast(value, INT64), [len(known)]))
            unknown = [at for at, size in enumerate(known) if size is None]
            if (flat, low) not in self._bound:
                picked = (
                    flat
                    if len(unknown) == len(known)
                    else ops.gather(flat, [ops.constant(unknown)])
                )
                targets = tuple(self._size(picked, low=low) for _ in unknown)
                self.settle(apply(ops.Bind(targets, at_most), picked))
                self._bound[flat, low] = list(map(from_atom, targets))
            for at, size in zip(unknown, self._bound[flat, low]):
                known[at] = size
        return [size for size in known if size is not None]

    def offsets(self, value: Value, role: str) -> list[Dim]:
        """Like `sizes`, for numbers of either sign. Huge ones, which mean "the end", are cut."""
        require(is_integer(value.dtype), f"{role} must be integers, not {value.dtype}")
        cut = ops.compute(
            "max", ops.compute("min", ops.cast(value, INT64), LARGEST_SIZE), -LARGEST_SIZE
        )
        known = self.known_part(value, role)
        bound = self.sizes(cut, role, -LARGEST_SIZE) if None in known else known
        return [size for a, b in zip(known, bound) if (size := b if a is None else a) is not None]

    def true_positions(self, flags: Value) -> Value:
        """Where the true elements are, in row-major order."""
        flags = ops.reshape(flags, [flags.type.size])
        total = ops.reduce("add", ops.cast(flags, INT64), [0])
        (found,) = self.sizes(total, "the count", at_most=flags.type.size)
        return apply(ops.Compact(found), flags)

    def require(self, holds: Value, problem: str) -> None:
        """Of the data: every element must be true, now or when the model runs."""
        everywhere = ops.reduce("min", holds, range(holds.rank))
        (flag,) = self.sizes(ops.cast(everywhere, INT64), "the check")
        self.settle(ops.assume(everywhere, Condition.equal(flag, 1), problem))

    def fresh_size(self) -> Dim:
        """For building something on trial."""
        return from_atom(self._varying("size"))

    def draw(self, is_seeded: bool) -> Dim:
        target = self._varying("draw")
        self.settle(apply(ops.Draw(target, is_seeded)))
        return from_atom(target)

    def remember(self, state: ops.Recall, value: Value) -> None:
        self.settle(apply(ops.Remember(state, self._symbol("mark")), value))

    def branch(self, condition: Value, then: Branch, otherwise: Branch) -> Sequence[Value]:
        (condition,) = self.settle(one_number(condition, "the condition"))
        if ops.is_known(condition):
            return (then if ops.contents(condition).item() else otherwise)(self)
        captured, regions = self._with_captures_as_inputs(self._branches(then, otherwise))
        pairs = list(zip(*(region.outputs for region in regions)))
        if (growth := sum(a.rank - b.rank for a, b in pairs)) and self._tests_a_count(condition):
            self.require(condition if growth > 0 else ops.compute("not", condition), RANK_CHANGES)
            return (then if growth > 0 else otherwise)(self)
        sizes: list[Symbol] = []
        local = _local_symbols(*regions)
        types = tuple(self._covering(a.type, b.type, sizes, local, condition) for a, b in pairs)
        return self._add(
            ops.Cond(regions[0], regions[1], types, tuple(sizes)), [condition, *captured]
        )

    def _tests_a_count(self, condition: Value) -> bool:
        """Whether it is computed from sizes alone, of which data decides some."""
        sources = (node.op for node in unvisited([condition]))
        reads_data = any(isinstance(op, Input) for op in sources)
        return not reads_data and bool(self.lineage.roots(condition).inputs)

    def _branches(self, *branches: Branch) -> list[Graph]:
        """A branch that does not fit the sizes is an error only when it is taken."""
        built: list[Graph | ModelError] = []
        for branch in branches:
            try:
                built.append((inner := Scope(self))._region((), branch(inner)))
            except ModelError as error:
                built.append(error)
        if not (sound := [each for each in built if isinstance(each, Graph)]):
            raise ModelError(f"neither branch can run: {built[0]}")
        require(
            len(sound[0].outputs) == len(sound[-1].outputs),
            "the branches' outputs differ in number",
        )
        return [x if isinstance(x, Graph) else failing_like(sound[0], str(x)) for x in built]

    def loop(
        self, trips: Dim | None, state: Sequence[Value], body: Body, exits_early: bool = False
    ) -> Sequence[Value]:
        """With `exits_early`, the first of `state` says whether to go on."""
        state, counter = self.settle(*state), self._varying("trip")
        sizes: list[Symbol] = []
        region = self._loop_body([value.type for value in state], body, counter, sizes)
        if exits_early and ops.literal(state[0]):
            going = ops.unreshaped(region.outputs[0])
            exits_early = not (going is region.inputs[0] or ops.literal(going))
        require(exits_early or trips is not None, "the loop would never end")
        local = _local_symbols(region) | {counter, *sizes}
        length = from_atom(counter) if exits_early or trips is None else trips
        stacked = [
            self._covering(x.type, x.type, sizes, local, length, reuse=False)
            for x in region.outputs[len(state) :]
        ]
        types = [x.type for x in region.inputs] + [
            x.with_shape((length, *x.shape)) for x in stacked
        ]
        captured, (region,) = self._with_captures_as_inputs([region])
        op = ops.Loop(region, counter, trips, len(state), exits_early, tuple(types), tuple(sizes))
        return self._add(op, [*state, *captured])

    def _loop_body(
        self, types: list[TensorType], body: Body, counter: Symbol, sizes: list[Symbol]
    ) -> Graph:
        """A size that a trip changes becomes a symbol, and the body is built again."""
        grown = {} if self._grown is None else self._grown
        key, given = (self.origin, *(x.rank for x in types)), types
        if key in grown:
            later = (x.with_shape(map(add, x.shape, axes)) for x, axes in zip(types, grown[key]))
            types = [
                self._covering(*pair, sizes, set(), from_atom(counter))
                for pair in zip(types, later)
            ]
        while True:
            inner, carried = Scope(self), [self._input(type_) for type_ in types]
            inner._grown = grown
            self.lineage.note_varying(*(x.node for x in inner.settle(*carried)))
            region = inner._region(carried, body(inner, from_atom(counter), carried))
            require(len(region.outputs) >= len(types), "the body has too few outputs")
            wider = [
                self._covering(old, new.type, sizes, set(), from_atom(counter))
                for old, new in zip(types, region.outputs)
            ]
            if wider == types:
                grown[key] = [list(map(ne, a.shape, b.shape)) for a, b in zip(given, types)]
                return region
            types = wider

    def _covering(
        self,
        a: TensorType,
        b: TensorType,
        sizes: list[Symbol],
        local: set[Symbol],
        path: Cause,
        reuse: bool = True,
    ) -> TensorType:
        """A type that holds either, and that names no `local` symbol. New symbols join `sizes`."""
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            raise Undecided(f"a result is {a} or {b}, by the path taken. Its type and rank", path)
        shape = list(a.shape)
        for axis, (size, other) in enumerate(zip(a.shape, b.shape)):
            if (size != other or symbols_in(size) & local) and not (
                reuse and as_symbol(size) in sizes
            ):
                sizes.append(self._size(path, size, other))
                shape[axis] = from_atom(sizes[-1])
        return a.with_shape(shape)

    def _region(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        return self.sweep.run(Graph(tuple(inputs), self.settle(*outputs)))

    def _with_captures_as_inputs(self, regions: Sequence[Graph]) -> tuple[list[Value], list[Graph]]:
        roots = [root for region in regions for root in region.roots]
        outside = _Outside(self.sweep)
        used = [
            *roots,
            *(operand for node in unvisited(roots, outside) for operand in node.operands),
        ]
        inputs = {x: self._input(x.type) for x in dict.fromkeys(used) if x.node in outside}
        closed = []
        for region in regions:
            new = region.copy(lambda op: op, inputs)
            own = region.with_values(new)
            closed.append(replace(own, inputs=(*own.inputs, *inputs.values())))
        return list(inputs), closed

    def _add(self, op: ops.Cond | ops.Loop, operands: Sequence[Value]) -> Sequence[Value]:
        self.sweep.entered.add(op)
        return self.settle(*Node(op, operands).results)

    def _size(self, *causes: Cause, low: int = 0) -> Symbol:
        self.lineage.note(size := self._symbol("size", low), *causes)
        return size

    def _varying(self, stem: str) -> Symbol:
        self.lineage.note_varying(number := self._symbol(stem))
        return number

    def _symbol(self, stem: str, low: int = 0) -> Symbol:
        return Symbol(f"{stem}#{next(self.numbers)}", low)

    def _input(self, type_: TensorType) -> Value:
        return apply(Input(f"arg#{next(self.numbers)}", type_))


class _Outside:
    """The nodes that a region has to be handed. It can hold constants and sizes itself."""

    def __init__(self, sweep: StaticSweep) -> None:
        self._sweep = sweep

    def __contains__(self, node: object) -> bool:
        if not (isinstance(node, Node) and self._sweep.has_settled(node)):
            return False
        return isinstance(node.op, Input) or bool(
            node.operands and not ops.is_known(node.results[0])
        )


def _local_symbols(*regions: Graph) -> set[Symbol]:
    return {each for region in regions for value in region.bindings for each in value.op.binds}
