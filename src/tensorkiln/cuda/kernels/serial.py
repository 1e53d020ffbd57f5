"""Kernels whose elements depend on each other: scan, scatter, compact, sort and suppress."""

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, INT32, INT64
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.boxes import overlap
from tensorkiln.codegen.loop import Expr, Literal, Pointer, index_value
from tensorkiln.codegen.loop.expressions import cast, operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.cuda.kernels.context import GpuContext, generates
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, ceil_div, flatten, minimum, product, unflatten

_THREADS = 256
_MOST_DOUBLINGS = 48


@generates(ops.Cumulate, Role.BY_ELEMENT, takes_epilogue=False)
def scan_kernel(context: GpuContext, scan: Value) -> None:
    """A thread takes one line along the axis."""
    assert isinstance(scan.op, ops.Cumulate)
    (x,), axis, combine = scan.operands, scan.op.axis, scan.op.combine
    others = x.shape[:axis] + x.shape[axis + 1 :]
    with context.launch(_THREADS) as k, k.one_for_each_thread(product(others)) as number:
        line = unflatten(number, others)
        total = k.variable(Literal(x.dtype, 1, identity_of(combine, x.dtype)), "total")
        with k.loop(x.shape[axis]) as position:
            at = (*line[:axis], position, *line[axis:])
            k.assign(total, operate(combine, total, Reader(context).read(x, at)))
            k.store(context.output, flatten(at, x.shape), total)


@generates(ops.Scatter, Role.BY_ELEMENT, takes_epilogue=False)
def scatter_kernel(context: GpuContext, scatter: Value) -> None:
    """A thread goes through all indices for one element of a slice, so repeats keep their order."""
    assert isinstance(scatter.op, ops.Scatter)
    data, updates, *indices = scatter.operands
    inner = data.shape[len(indices) :]
    with context.launch(_THREADS) as k, k.one_for_each_thread(data.type.size) as number:
        k.store(context.output, number, Reader(context).read(data, unflatten(number, data.shape)))
    with (
        context.launch(_THREADS) as k,
        k.one_for_each_thread(product(inner)) as column,
        k.loop(indices[0].type.size) as number,
    ):
        reader, at = Reader(context), unflatten(number, indices[0].shape)
        place = [reader.position(scatter, 2 + n, at, data.shape[n]) for n in range(len(indices))]
        offset = flatten(tuple(place), data.shape[: len(indices)]) * product(inner) + column
        element = reader.read(updates, at + unflatten(column, inner))
        if combine := scatter.op.combine:
            element = operate(combine, k.load(context.output, offset), element)
        k.store(context.output, offset, element)


@generates(ops.Compact, Role.STORED, takes_epilogue=False)
def compact_kernel(context: GpuContext, compact: Value) -> None:
    """Each thread counts a run of the flags, and then writes after what the earlier ones found."""
    (flags,), (count,) = compact.operands, compact.shape
    (size,), run = flags.shape, ceil_div(flags.shape[0], _THREADS)
    with context.launch(_THREADS) as k:
        counts, found = k.shared("counts", INT64, _THREADS), k.variable(index_value(0), "found")
        with k.loop(run) as step, k.below(k.thread * run + step, size) as position:
            k.assign(found, found + cast(Reader(context).read(flags, (position,)), INT64))
        k.store(counts, k.thread, found)
        k.barrier()
        k.assign(found, index_value(0))
        with k.loop(k.thread) as earlier:
            k.assign(found, found + k.load(counts, earlier))
        with k.loop(run) as step, k.below(k.thread * run + step, size) as position:
            has_room = operate("less", found, index_value(count))
            with k.when(operate("and", Reader(context).read(flags, (position,)), has_room)):
                k.store(context.output, k.index("slot", found, count - 1), index_value(position))
                k.assign(found, found + 1)


@generates(ops.Sort, Role.STORED, takes_epilogue=False)
def sort_kernel(context: GpuContext, sort: Value) -> None:
    """A block merges runs of one list. Each item finds its place by a search in the other run."""
    (lists, size, _), count = sort.operands[0].shape, sort.shape[1]
    with context.launch(_THREADS) as k:
        number = k.task(lists, work=0)
        order, merged = (k.scratch("order", INT64, lists * size) for _ in range(2))
        start = number * size
        with k.shared_out(size, k.thread, _THREADS) as at:
            k.store(order, start + at, index_value(at))
        width = k.variable(index_value(1), "width")
        with k.loop(_MOST_DOUBLINGS), k.when(operate("less", width, index_value(size))):
            run = k.index("run", width, size, low=1)
            k.barrier()
            with k.shared_out(size, k.thread, _THREADS) as at:
                place = _merged_place(context, sort.operands[0], order, number, at, run)
                k.store(merged, start + place, k.load(order, start + at))
            k.barrier()
            with k.shared_out(size, k.thread, _THREADS) as at:
                k.store(order, start + at, k.load(merged, start + at))
            k.assign(width, width * 2)
        with k.shared_out(count, k.thread, _THREADS) as at:
            k.store(context.output, number * count + at, k.load(order, start + at))


def _merged_place(
    context: GpuContext, keys: Value, order: Pointer, number: Dim, at: Dim, run: Dim
) -> Dim:
    """Of two equal items, the one from the left run goes first."""
    k, size, pair, side = context.k, keys.shape[1], at // (2 * run) * 2 * run, at // run % 2

    def item(slot: Dim | Expr) -> Dim:
        stored = k.load(order, number * size + k.index("slot", slot, size - 1))
        return k.index("item", stored, size - 1)

    first = k.let(index_value(minimum(pair + (1 - side) * run, size)))
    low, own = k.variable(first, "low"), item(at)
    high = k.variable(index_value(minimum(pair + (2 - side) * run, size)), "high")
    is_left = k.let(operate("equal", index_value(side), index_value(0)))
    with k.loop(_MOST_DOUBLINGS), k.when(operate("less", low, high)):
        middle = k.let(operate("shift_right", low + high, 1))
        other = item(middle)
        a, b = (
            k.index("item", operate("select", is_left, index_value(x), index_value(y)), size - 1)
            for x, y in ((other, own), (own, other))
        )
        is_earlier = k.let(operate("equal", _sorts_before(context, keys, number, a, b), is_left))
        k.assign(low, operate("select", is_earlier, middle + 1, low))
        k.assign(high, operate("select", is_earlier, high, middle))
    return k.index("place", low - first + index_value(pair + at % run), size - 1)


def _sorts_before(context: GpuContext, keys: Value, number: Dim, a: Dim, b: Dim) -> Expr:
    """Goes from the last element of the keys to the first, which has the final say."""
    k, reader = context.k, Reader(context)
    precedes = k.variable(Literal(BOOL, 1, 0), "precedes")
    with k.loop(keys.shape[2]) as step:
        x, y = (reader.read(keys, (number, each, keys.shape[2] - 1 - step)) for each in (a, b))
        k.assign(
            precedes, operate("select", operate("equal", x, y), precedes, operate("less", x, y))
        )
    return precedes


@generates(ops.Suppress, Role.STORED, takes_epilogue=False)
def suppress_kernel(context: GpuContext, result: Value) -> None:
    """A block takes a class of an image. A trip keeps the best box left, and drops its rivals."""
    (flags, ranks, allowed, *edges), most = result.operands, result.shape[2]
    images, classes, size = flags.shape
    with context.launch(_THREADS) as k:
        task = k.task(images * classes, work=0)
        group, left = unflatten(task, (images, classes)), k.scratch("left", BOOL, flags.type.size)
        bests, best = k.shared("bests", INT32, _THREADS), k.variable(Literal(INT32, 1, 0), "best")

        def consider(box: Expr) -> None:
            with k.when(operate("less_equal", 0, box)):
                other = operate("select", operate("less", best, 0), box, best)
                places = (k.index("box", x, size - 1) for x in (box, other))
                a, b = (Reader(context).read(ranks, (*group, x)) for x in places)
                is_first = operate("less_equal", box, other)
                wins = operate("select", operate("equal", a, b), is_first, operate("less", a, b))
                k.assign(best, operate("select", wins, box, other))

        def edges_of(box: Dim) -> list[Expr]:
            return [Reader(context).read(edge, (group[0], box)) for edge in edges]

        with k.shared_out(size, k.thread, _THREADS) as box:
            k.store(left, task * size + box, Reader(context).read(flags, (*group, box)))
        with k.loop(most, "slot") as slot:
            with k.when(operate("less_equal", 0, best)):
                k.assign(best, Literal(INT32, 1, -1))
                with (
                    k.shared_out(size, k.thread, _THREADS) as box,
                    k.when(k.load(left, task * size + box)),
                ):
                    consider(cast(index_value(box), INT32))
                k.store(bests, k.thread, best)
                k.barrier()
                with k.loop(_THREADS) as thread:
                    consider(k.let(k.load(bests, thread)))
                k.barrier()
            with k.below(k.thread, 1):
                k.store(context.output, task * most + slot, best)
            with k.when(operate("less_equal", 0, best)):
                own = edges_of(kept := k.index("kept", best, size - 1))
                with k.shared_out(size, k.thread, _THREADS) as box:
                    is_close = operate(
                        "less", Reader(context).read(allowed, ()), overlap(k, edges_of(box), own)
                    )
                    with k.when(
                        operate(
                            "or", is_close, operate("equal", index_value(box), index_value(kept))
                        )
                    ):
                        k.store(left, task * size + box, Literal(BOOL, 1, 0))
