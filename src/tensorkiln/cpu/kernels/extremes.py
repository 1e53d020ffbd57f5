"""Where the greatest or the least element lies, in a long row or down many columns."""

from tensorkiln import ops
from tensorkiln.base.dtypes import INT32, INT64, LANE_BYTES
from tensorkiln.base.scalars import identity_of
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.combining import beats
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Literal, index_value
from tensorkiln.codegen.loop.expressions import cast, fold, operate, splat
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import chunks, or_else, sweep
from tensorkiln.cpu.kernels.anchors import generates
from tensorkiln.cpu.kernels.columns import panel_task
from tensorkiln.cpu.kernels.epilogue import Columns, finish_row
from tensorkiln.cpu.kernels.matrix import Matrix
from tensorkiln.graph import Value
from tensorkiln.symbolic import minimum, product, provably_le, typical, unflatten

_PIECE = 128
_FEWEST_COLUMNS = 16


def _searches_long_rows(value: Value) -> bool:
    assert isinstance(value.op, ops.ArgReduce)
    (x,), is_last = value.operands, value.op.axis == value.rank - 1
    return is_last and x.dtype in LANE_BYTES and typical(x.shape[-1]) >= 2 * _PIECE


def _searches_columns(value: Value) -> bool:
    """A position has to fit the lane of an element."""
    assert isinstance(value.op, ops.ArgReduce)
    (x,), is_wide = value.operands, typical(value.shape[-1]) >= _FEWEST_COLUMNS
    return is_wide and LANE_BYTES.get(x.dtype) == 4 and provably_le(x.shape[value.op.axis], 2**31)


@generates(ops.ArgReduce, Role.STORED_BEHIND_VIEWS, when=_searches_long_rows)
def row_search_kernel(context: KernelContext, result: Value) -> None:
    """Vectors find the first piece that holds the extreme, and only that piece is searched."""
    assert isinstance(result.op, ops.ArgReduce)
    k, (x,), extreme = context.k, result.operands, result.op.extreme
    (*leading, size), lanes, reader = x.shape, context.lanes(x.dtype), Reader(context)
    row = unflatten(k.task(product(leading), x.type.size), tuple(leading))
    best, found = k.variable(reader.read(x, (*row, 0)), "best"), k.variable(index_value(0), "found")
    neutral = Literal(x.dtype, lanes, identity_of(extreme, x.dtype))
    with chunks(k, size, _PIECE) as (start, length):
        peaks = k.variable(neutral, "peaks")
        for step in sweep(k, size, lanes, start, length):
            element = reader.read(x, (*row, step.column), step.span)
            k.assign(peaks, operate(extreme, or_else(step, element, neutral), peaks))
        with k.when(beats(extreme, peak := k.let(fold(extreme, peaks)), best)):
            k.assign(best, peak)
            k.assign(found, index_value(start))
    first = k.index("first", found, size - 1)
    with k.loop(count := minimum(size - first, _PIECE)) as back:
        position = k.index("at", first + count - 1 - back, size - 1)
        with k.when(operate("not", beats(extreme, best, reader.read(x, (*row, position))))):
            k.assign(found, index_value(position))
    k.store(held := k.local("position", INT64, 1), 0, found)
    finish_row(context, result, Matrix(held, 0, 1), row, Columns(0, 1, 1))


@generates(ops.ArgReduce, Role.BY_ELEMENT, when=_searches_columns)
def column_search_kernel(context: KernelContext, result: Value) -> None:
    assert isinstance(result.op, ops.ArgReduce)
    k, (x,), extreme, axis = context.k, result.operands, result.op.extreme, result.op.axis
    (place, columns), lanes = panel_task(context, result), context.lanes(x.dtype)
    best, found = (k.local("best", dtype, columns.width) for dtype in (x.dtype, INT32))
    with k.loop(columns.width // lanes, "c") as vector:
        k.store(best, vector * lanes, Literal(x.dtype, lanes, identity_of(extreme, x.dtype)))
        k.store(found, vector * lanes, Literal(INT32, lanes, 0))
    with k.loop(x.shape[axis], "r") as row:
        for step in sweep(k, x.shape[-1], lanes, columns.start, columns.length):
            at, offset = (
                (*place[:axis], row, *place[axis + 1 :], step.column),
                step.first - columns.start,
            )
            element = splat(Reader(context).read(x, at, step.span), lanes)
            wins = k.let(beats(extreme, element, k.load(best, offset, lanes)))
            for held, new in ((best, element), (found, cast(index_value(row), INT32))):
                k.store(held, offset, operate("select", wins, new, k.load(held, offset, lanes)))
    positions = k.local("positions", INT64, columns.width)
    with k.loop(columns.width, "c") as column:
        k.store(positions, column, cast(k.load(found, column), INT64))
    finish_row(context, result, Matrix(positions, 0, columns.width), place, columns)
