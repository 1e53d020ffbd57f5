"""Along which axes of a value its vectors should run.

Where elements lie in memory is known only at the end of a chain of views and gathers. So each
direction is simply tried, and the reader says how hard it had to work.
"""

from collections.abc import Iterator

from tensorkiln import ops
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.reader import Reader
from tensorkiln.codegen.sweep import Span
from tensorkiln.graph import Value, unvisited
from tensorkiln.symbolic import Dim, Index, Shape, ceil_div, product, symbol, typical, unflatten

_TURNING = 4
_MOST_MERGED = 3
_WORTH_CHANGING = 0.9
"""The estimate leaves out the divisions that take merged axes apart again."""


def index_along(shape: Shape, axes: range, before: Dim, position: Dim, after: Dim) -> Index:
    """From three flat positions: among the earlier axes, along these, and among the later ones."""
    parts = shape[: axes.start], shape[axes.start : axes.stop], shape[axes.stop :]
    return sum(map(unflatten, (before, position, after), parts), ())


def strain(context: KernelContext, value: Value, axes: range) -> float:
    """Roughly the instructions that it takes to get a vector's elements into their lanes."""
    lanes, shape = context.lanes(value.dtype), value.shape
    parts = shape[: axes.start], shape[axes.start : axes.stop], shape[axes.stop :]
    before, column, after = (
        0 if size == 1 else symbol(name, 0, size - 1)
        for name, size in zip(("before", "column", "after"), map(product, parts))
    )
    if isinstance(column, int) or lanes == 1:
        return 0
    count = min(typical(product(parts[1])), lanes)
    start = symbol("trip", 0, product(parts[1]) // lanes - 1) * lanes if count == lanes else 0
    reader, at = Reader(context.on_trial()), index_along(shape, axes, before, column, after)
    reader.read(value, at, Span(column, start, lanes, count))
    return reader.strain


def is_by_planes(context: KernelContext, x: Value) -> bool:
    """Whether neighbouring pixels are easier to read than the channels, which are the last axis."""
    pixels, channels = (range(axis, axis + 1) for axis in (x.rank - 2, x.rank - 1))
    if x.shape[-2] == 1 or not any(isinstance(node.op, ops.Transpose) for node in unvisited([x])):
        return False
    return strain(context, x, pixels) < strain(context, x, channels)


def best_axes(context: KernelContext, value: Value) -> range:
    """Neighbouring axes, taken as one. Unless they are the last, the vectors have to be turned."""
    lanes = context.lanes(value.dtype)
    work = sum(not isinstance(node.op, ops.View) for node in unvisited([value]))

    def cost(axes: range) -> float:
        """For one element."""
        size = typical(product(value.shape[axes.start : axes.stop]))
        turning = _TURNING * (product(value.shape[axes.stop :]) != 1)
        return (work + turning + strain(context, value, axes)) * ceil_div(size, lanes) / size

    usual, *others = _runs_of_axes(value.shape)
    if (least := cost(usual)) <= (work + _TURNING) / lanes:
        return usual
    cheapest, axes = min(
        ((cost(each), each) for each in others), key=lambda x: x[0], default=(least, usual)
    )
    return axes if cheapest < _WORTH_CHANGING * least else usual


def _runs_of_axes(shape: Shape) -> Iterator[range]:
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    for end in reversed(range(len(axes))):
        for start in reversed(axes[: end + 1][-_MOST_MERGED:]):
            yield range(start, axes[end] + 1)
