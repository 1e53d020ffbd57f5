"""Kernels that pick a few of many elements. Vectors pass over those that have no chance."""

from collections.abc import Callable, Iterator

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, INT32, INT64
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.boxes import overlap
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Builder, Expr, Literal, index_value
from tensorkiln.codegen.loop.expressions import address, any_lane, cast, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import VectorStep, or_else, sweep, write
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, minimum, provably_le, round_up, unflatten

_FEW = 16


@generates(ops.Compact, Role.BY_ELEMENT, takes_epilogue=False)
def compact_kernel(context: KernelContext, compact: Value) -> None:
    k, reader, (flags,), (count,) = context.k, Reader(context), compact.operands, compact.shape
    found = k.variable(index_value(0), "found")
    for position in _where(
        context, lambda x: reader.read(flags, (x.column,), x.span), flags.shape[0]
    ):
        with k.when(operate("less", found, index_value(count))):
            k.store(context.output, k.index("slot", found, count - 1), index_value(position))
            k.assign(found, found + 1)


@generates(ops.Sort, Role.BY_ELEMENT, takes_epilogue=False)
def sort_kernel(context: KernelContext, sort: Value) -> None:
    k, ((lists, size, keys), count) = context.k, (sort.operands[0].shape, sort.shape[1])
    number = k.task(lists, lists * (size * keys + 64 * count))
    is_choice = keys == 1 and count != size and not provably_le(size, _FEW)
    items = (_least if is_choice else _sorted)(context, sort, number)
    with k.loop(count) as at:
        k.store(context.output, number * count + at, items.position(at))


@generates(ops.Suppress, Role.BY_ELEMENT, takes_epilogue=False)
def suppress_kernel(context: KernelContext, result: Value) -> None:
    """A candidate is held against a vector of kept boxes at a time."""
    k, reader, (flags, ranks, allowed, *edges) = context.k, Reader(context), result.operands
    (images, classes, size), most, lanes = (
        flags.shape,
        result.shape[2],
        context.lanes(allowed.dtype),
    )
    task = k.task(images * classes, 4 * flags.type.size)
    group, items = unflatten(task, (images, classes)), _Items(k, size)
    for box in _where(context, lambda x: reader.read(flags, (*group, x.column), x.span), size):
        items.append(reader.read(ranks, (*group, box)), box)
    items.sort()
    for step in sweep(k, most, context.lanes(INT32)):
        write(k, context.output, task * most + step.column, Literal(INT32, 1, -1), step.span)
    kept = [k.scratch("kept", allowed.dtype, round_up(most, lanes)) for _ in edges]
    found, limit = k.variable(index_value(0), "found"), reader.read(allowed, ())
    with (
        k.loop(k.index("count", items.count, size)) as at,
        k.when(operate("less", found, index_value(most))),
    ):
        box, count = k.index("box", items.position(at), size - 1), k.index("count", found, most - 1)
        own = [reader.read(edge, (group[0], box)) for edge in edges]
        is_beaten = k.variable(no := Literal(BOOL, lanes, 0))
        for step in sweep(k, most, lanes, 0, count):
            others = [k.let(reader.load(edge, step.column, step.span)) for edge in kept]
            is_close = or_else(step, operate("less", limit, overlap(k, own, others)), no)
            k.assign(is_beaten, operate("or", is_beaten, is_close))
        with k.when(operate("not", any_lane(is_beaten))):
            for edge, element in zip(kept, own):
                k.store(edge, count, element)
            k.store(context.output, task * most + count, cast(index_value(box), INT32))
            k.assign(found, found + 1)


class _Items:
    """A list of keys with their positions."""

    def __init__(self, k: Builder, room: Dim) -> None:
        self.k, self.room, self.count = k, room, k.variable(index_value(0), "count")
        self._items, self._spare = (k.scratch("items", INT64, 2 * room) for _ in range(2))

    def key(self, at: Dim) -> Expr:
        return self.k.load(self._items, 2 * at)

    def position(self, at: Dim) -> Expr:
        return self.k.load(self._items, 2 * at + 1)

    def set_key(self, at: Dim, key: Expr) -> None:
        self.k.store(self._items, 2 * at, cast(key, INT64))

    def append(self, key: Expr, position: Dim) -> None:
        self.set_key(slot := self.k.index("slot", self.count, self.room - 1), key)
        self.k.store(self._items, 2 * slot + 1, index_value(position))
        self.k.assign(self.count, self.count + 1)

    def sort(self) -> None:
        self.k.effect("sort", address(self._items), address(self._spare), self.count)


def _sorted(context: KernelContext, sort: Value, number: Dim) -> _Items:
    """By each key in turn. The first comes last, and so has the final say."""
    k, (ranks,) = context.k, sort.operands
    (_, size, keys), items = ranks.shape, _Items(k, ranks.shape[1])
    with k.loop(size) as at:
        items.append(index_value(0), at)
    with k.loop(keys, "key") as back:
        with k.loop(size) as at:
            position = k.index("item", items.position(at), size - 1)
            items.set_key(at, Reader(context).read(ranks, (number, position, keys - 1 - back)))
        items.sort()
    return items


def _least(context: KernelContext, sort: Value, number: Dim) -> _Items:
    """Collects what is below a bar. Of twice enough, the worse half goes and the bar sinks."""
    k, reader, (ranks,), count = context.k, Reader(context), sort.operands, sort.shape[1]
    size, bar = ranks.shape[1], k.variable(Literal(ranks.dtype, 1, 0), "bar")
    items = _Items(k, minimum(2 * count, size))

    def cut() -> None:
        items.sort()
        k.assign(items.count, index_value(count))
        k.assign(bar, cast(items.key(count - 1), ranks.dtype))

    def is_below(step: VectorStep) -> Expr:
        return operate("less", reader.read(ranks, (number, step.column, 0), step.span), bar)

    with k.loop(count) as at:
        items.append(reader.read(ranks, (number, at, 0)), at)
    cut()
    for position in _where(context, is_below, size, count, context.lanes(ranks.dtype)):
        items.append(reader.read(ranks, (number, position, 0)), position)
        with k.when(operate("equal", items.count, index_value(items.room))):
            cut()
    items.sort()
    return items


def _where(
    context: KernelContext,
    holds: Callable[[VectorStep], Expr],
    size: Dim,
    start: Dim = 0,
    lanes: int = 0,
) -> Iterator[Dim]:
    """Yields inside code that runs for each position, from `start` on, at which something holds."""
    k, lanes = context.k, lanes or context.lanes(BOOL)
    for step in sweep(k, size, lanes, start, size - start):
        if not step.span:
            with k.when(holds(step)):
                yield step.column
            continue
        flags = k.let(or_else(step, holds(step), Literal(BOOL, lanes, 0)))
        with k.when(any_lane(flags)):
            numbers, found = k.local("lanes", INT32, lanes), k.variable(index_value(0), "found")
            k.store(ones := k.local("ones", INT32, lanes), 0, cast(flags, INT32))
            with k.loop(lanes, "lane", unrolled=True) as lane:
                k.store(numbers, k.index("slot", found, lanes - 1), cast(index_value(lane), INT32))
                k.assign(found, found + cast(k.load(ones, lane), INT64))
            with k.loop(k.index("count", found, lanes)) as at:
                lane = k.index("lane", k.load(numbers, at), lanes - 1)
                yield k.index("at", step.first + lane, size - 1)
