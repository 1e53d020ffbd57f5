"""The value of a tensor at an index, as code. Pointwise and movement ops fuse by calling this."""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import TypeAlias

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, is_float, is_integer
from tensorkiln.base.scalars import SCALARS
from tensorkiln.codegen import combining
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal, Pointer, elementary, index_value, maths
from tensorkiln.codegen.loop.expressions import Assembled, cast, operate, picked, splat
from tensorkiln.codegen.places import moved, places_after
from tensorkiln.codegen.sweep import Span
from tensorkiln.errors import UnsupportedError
from tensorkiln.graph import Constant, Value
from tensorkiln.ops.pointwise import BEYOND_FLOAT16
from tensorkiln.ops.ranges import fits
from tensorkiln.portable.layers import is_below_peak
from tensorkiln.symbolic import (
    Condition,
    Dim,
    Index,
    ceil_div,
    flatten,
    provably_le,
    symbols_in,
    typical,
)

Source: TypeAlias = Callable[[Index, Span | None], Expr]

_FLOAT16_OVERFLOW = 65520
_MOST_SHUFFLED = _MOST_TERMS = 4


class Reader:
    """Whatever has no vector form is read lane by lane, so everything has a vector form."""

    def __init__(self, context: KernelContext) -> None:
        self.context, self.k = context, context.k
        self.sources: dict[Value, Source] = {}
        """Values that the kernel provides in its own way."""
        self.strain = 0.0
        """Roughly the instructions that it has spent on getting elements into their lanes."""

    def read(self, value: Value, at: Index, span: Span | None = None) -> Expr:
        """A scalar comes back where the lanes cannot differ."""
        if (same := _all_agreed(at, span)) is not None:
            at, span = same, None
        source = self.sources.get(value, lambda at, span: self.compute(value, at, span))
        return self.k.remember((self, value, at, span), lambda: source(at, span))

    def read_after(
        self,
        anchor: Value,
        result: Value,
        at: Index,
        element: Callable[[Span | None], Expr],
        span: Span | None = None,
    ) -> tuple[Index, Expr]:
        """What an element of the anchor becomes in `result`, and where it lies there."""
        places = places_after(anchor, result, at)

        def computed_at_its_place(value: Value) -> Source:
            return lambda _, span: self.compute(value, places[value], span)

        self.sources = {value: computed_at_its_place(value) for value in places}
        self.sources[anchor] = lambda _, span: element(span)
        return places[result], self.read(result, places[result], span)

    def compute(self, value: Value, at: Index, span: Span | None) -> Expr:
        if span and not self._has_vector_form(value, span):
            return self._by_lane(value, at, span)
        match value:
            case _ if value in self.context.inputs:
                return self.load(self.context.inputs[value], flatten(at, value.shape), span)
            case Value(Constant() as constant):
                return Literal(value.dtype, 1, constant.load().item())
            case Value(ops.Iota(_, axis)):
                return index_value(at[axis])
            case Value(ops.Dims(elements)):
                return cast(_element_of(elements, flatten(at, value.shape)), value.dtype)
            case Value(ops.Extend(axis, before), [x]) if span and span.uniform(at[axis]) is None:
                return self._mostly_within(value, axis, [(x, before)], at, span)
            case Value(ops.Broadcast() as view, [x]) if span and _may_repeat(value, at, span):
                inner = (*view.source_index(at, x.shape)[:-1], at[-1])
                return self._mostly_within(value, -1, [(x, 0)], at, span, inner)
            case Value(ops.View() as view, [x]):
                return self.read(x, view.source_index(at, x.shape), span)
            case Value(ops.Cast(to), [x]):
                return cast(self.read(x, at, span), to, is_lossless=fits(x, to))
            case Value(ops.Map(function)):
                return self._map(value, function, at, span)
            case Value(ops.Concat(axis), parts):
                starts = accumulate([0, *(x.shape[axis] for x in parts[:-1])], self._short_sum)
                return self._choose(value, axis, list(zip(parts, starts)), at, span)
            case Value(ops.Pad(axis, before), [x, fill]):
                return self._choose(value, axis, [(fill, 0), (x, before)], at, span)
            case Value(ops.Gather(axis)):
                return self._gather(value, axis, at, span)
            case Value(ops.Sample() as op):
                if (place := _all_agreed(at[:-1], span)) is None:
                    return self._by_lane(value, at, span)
                return combining.sample(self, value, op.combine, (*place, at[-1]), span)
            case Value(ops.Reduce() as op, [x]):
                return combining.reduce(self, op, x, at, span)
            case Value(ops.ArgReduce() as op, [x]):
                return combining.search(self, op, x, at)
        raise UnsupportedError(
            f"{value.node.origin}: the target {self.context.target.name} has no kernel for "
            f"{value.op.name}. Compile for another target, or cut the model before this node."
        )

    def load(self, pointer: Pointer, offset: Dim, span: Span | None) -> Expr:
        if span is None:
            return self.k.load(pointer, offset)
        if self.context.lanes(pointer.dtype) == span.lanes:
            if (start := span.run_start(offset)) is not None:
                if span.count != span.lanes:
                    self.strain += span.lanes if pointer.dtype.itemsize < 4 else 2
                return self.k.load(pointer, start, span.lanes, span.count)
            if pattern := span.pattern(offset, _MOST_SHUFFLED * span.lanes):
                return self._shuffled(pointer, *pattern, span.lanes)
        return self._assemble(span, pointer.dtype, lambda: self.k.load(pointer, offset))

    def _shuffled(self, pointer: Pointer, first: Dim, steps: list[int], lanes: int) -> Expr:
        """The last vector overlaps the one before it, so that nothing beyond the end is read."""
        self.strain += 2 * ceil_div(reach := max(steps) + 1, lanes)
        starts = [min(at, max(reach - lanes, 0)) for at in range(0, reach, lanes)]
        loads = [
            self.k.let(self.k.load(pointer, first + at, lanes, min(reach, lanes))) for at in starts
        ]
        return picked(
            loads, [step // lanes * lanes + step - starts[step // lanes] for step in steps]
        )

    def _has_vector_form(self, value: Value, span: Span) -> bool:
        """A gather's indices are not part of the vector."""
        if isinstance(value.op, ops.Dims | ops.ArgReduce) or _may_divide_by_zero(value):
            return False
        operands = (
            value.operands[:1] if isinstance(value.op, ops.Gather | ops.Sample) else value.operands
        )
        dtypes = (x.dtype for x in operands if x.dtype != BOOL)
        return all(self.context.lanes(dtype) == span.lanes for dtype in dtypes)

    def _by_lane(self, value: Value, at: Index, span: Span | None) -> Expr:
        assert span is not None
        return self._assemble(span, value.dtype, lambda: self.compute(value, at, None))

    def _assemble(self, span: Span, dtype: DType, element: Callable[[], Expr]) -> Expr:
        k, is_wide = self.k, span.lanes == self.context.lanes(FLOAT64)
        held = dtype if is_float(dtype) else INT64 if is_wide else INT32
        lanes = k.local("lanes", held, span.lanes)
        self.strain += 2 * span.lanes
        if span.count != span.lanes:
            with k.loop(span.lanes, "lane", unrolled=True) as lane:
                k.store(lanes, lane, Literal(held, 1, 0))
        with span.each_lane(k) as lane:
            k.store(lanes, lane, cast(element(), held))
        return cast(Assembled(held, span.lanes, lanes), dtype, is_lossless=dtype != BOOL)

    def _map(self, value: Value, function: str, at: Index, span: Span | None) -> Expr:
        operands = [self.read(operand, at, span) for operand in value.operands]
        if _may_divide_by_zero(value):
            self.context.fail_when(operate("equal", operands[1], 0), value, 1, "a divisor is zero")
        if isinstance(value.op, ops.CheckedHalf):
            size = self.k.let(operate("abs", operands[0]))
            overflows = operate(
                "and",
                operate("less_equal", _FLOAT16_OVERFLOW, size),
                operate("less", size, math.inf),
            )
            self.k.note_fault(overflows, self.context.fault(value, 0, BEYOND_FLOAT16))
        if function == "exp" and value.dtype == FLOAT32 and is_below_peak(value.operands[0]):
            return maths.decay(self.k, *operands)
        functions = elementary if self.context.target.vector_bytes else maths
        computed: Expr = functions.compute(self.k, function, *operands)
        return computed

    def _short_sum(self, a: Dim, b: Dim) -> Dim:
        return a + b if len(symbols_in(a)) < _MOST_TERMS else self.k.index("start", a + b)

    def _choose(
        self, value: Value, axis: int, parts: list[tuple[Value, Dim]], at: Index, span: Span | None
    ) -> Expr:
        """Each part lies along `axis` from its start. Where several do, the last counts."""
        choices = []
        for part, start in (each for each in parts if each[0].shape[axis] != 0):
            if (tests := _within(at[axis] - start, part.shape[axis], span)) is None:
                assert span is not None
                uncovered = parts[1:] if isinstance(value.op, ops.Pad) else parts
                return self._mostly_within(value, axis, uncovered, at, span)
            if all(test.decide() is not False for test in tests):
                choices.append((part, tests, moved(at, axis, at[axis] - start)))
        chosen = self.k.variable(Literal(value.dtype, span.lanes if span else 1, 0))
        for part, (first, second), position in choices:
            with self.k.when(first), self.k.when(second):
                self.k.assign(chosen, splat(self.read(part, position, span), chosen.lanes))
        return chosen

    def _mostly_within(
        self,
        value: Value,
        axis: int,
        parts: list[tuple[Value, Dim]],
        at: Index,
        span: Span,
        inner: Index | None = None,
    ) -> Expr:
        """Only a vector that reaches over the end of a part is read lane by lane."""
        k, first = self.k, span.run_start(at[axis])
        parts = [each for each in parts if typical(each[0].shape[axis]) >= 2 * span.lanes]
        if first is None or not parts:
            return self._by_lane(value, at, span)
        chosen = k.variable(Literal(value.dtype, span.lanes, 0))
        is_missing = k.variable(Literal(BOOL, 1, 1))
        for part, start in parts:
            fits = Condition.at_most(first + span.count, start + part.shape[axis])
            with k.when(Condition.at_most(start, first)), k.when(fits):
                element = self.read(part, inner or moved(at, axis, at[axis] - start), span)
                k.assign(chosen, splat(element, span.lanes))
                k.assign(is_missing, Literal(BOOL, 1, 0))
        strain = self.strain
        with k.when(is_missing):
            k.assign(chosen, self._by_lane(value, at, span))
        self.strain = strain
        return chosen

    def _gather(self, value: Value, axis: int, at: Index, span: Span | None) -> Expr:
        data, *indices = value.operands
        end = axis + indices[0].rank
        if (place := _all_agreed(at[axis:end], span)) is None:
            return self._by_lane(value, at, span)
        sizes = enumerate(data.shape[axis : axis + len(indices)], 1)
        found = [self.position(value, operand, place, size) for operand, size in sizes]
        return self.read(data, (*at[:axis], *found, *at[end:]), span)

    def position(self, user: Value, operand: int, at: Index, size: Dim) -> Dim:
        """An index from data, checked."""
        indices = user.operands[operand]
        if isinstance(indices.op, ops.Iota) and provably_le(at[indices.op.axis], size - 1):
            return at[indices.op.axis]
        given, limit = self.k.let(cast(self.read(indices, at), INT64)), index_value(size)
        if isinstance(user.op, ops.Gather) and user.op.is_inside:
            return self.k.index("found", given, size - 1)
        outside = operate(
            "or", operate("less", given, index_value(-size)), operate("less_equal", limit, given)
        )
        axis = f"an axis of size {size}" if isinstance(size, int) else "its axis"
        fault = self.context.fault(user, operand, f"an index is outside {axis}")
        wrapped = operate("select", operate("less", given, 0), given + limit, given)
        return self.k.index("found", self.k.checked_index(wrapped, size, outside, fault), size - 1)


def _element_of(elements: tuple[Dim, ...], position: Dim) -> Expr:
    chosen = index_value(elements[position if isinstance(position, int) else 0])
    for at, element in enumerate(() if isinstance(position, int) else elements):
        is_meant = operate("equal", index_value(position), index_value(at))
        chosen = operate("select", is_meant, index_value(element), chosen)
    return chosen


def _within(position: Dim, size: Dim, span: Span | None) -> tuple[Condition, Condition] | None:
    """Two conditions for `0 <= position < size`, if all lanes agree on that."""
    if (agreed := _agreed(position, span)) is not None:
        return Condition.at_most(0, agreed), Condition.at_most(agreed, size - 1)
    if provably_le(0, position) and provably_le(position, size - 1):
        return Condition.equal(0, 0), Condition.equal(0, 0)
    if (quotient := _agreed(position // size, span)) is not None:
        return Condition.at_most(1, size), Condition.equal(quotient, 0)
    return None


def _agreed(dim: Dim, span: Span | None) -> Dim | None:
    return span.uniform(dim) if span else dim


def _all_agreed(at: Index, span: Span | None) -> Index | None:
    """The index, if it is the same in all lanes."""
    agreed = tuple(each for position in at if (each := _agreed(position, span)) is not None)
    return agreed if len(agreed) == len(at) else None


def _may_repeat(broadcast: Value, at: Index, span: Span) -> bool:
    """Whether only the run will tell if the lanes all read one element."""
    sizes = broadcast.operands[0].shape[-1:]
    return sizes not in ((), (1,), broadcast.shape[-1:]) and span.uniform(at[-1]) is None


def _may_divide_by_zero(value: Value) -> bool:
    divides = isinstance(value.op, ops.Map) and SCALARS[value.op.function].divides
    return divides and is_integer(value.dtype) and not ops.literal(value.operands[1])
