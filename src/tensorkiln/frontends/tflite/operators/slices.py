"""Slices."""

from tensorkiln import ops
from tensorkiln.errors import require
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.tflite.registry import moves
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, ceil_div, clamp, maximum, one_if_above

_FARTHEST = 2**31 - 1
"""No axis in a file is longer, so a position this far away means an end."""


@moves("SLICE")
def slice_(x: Value, starts: Value, sizes: Value, *, scope: Scope) -> Value:
    firsts, counts = scope.sizes(starts, "the starts"), scope.sizes(sizes, "the sizes", -1)
    require(len(firsts) == len(counts) == x.rank, "its lists do not fit its operand")
    for axis, (first, count) in enumerate(zip(firsts, counts)):
        count += one_if_above(0, count) * (x.shape[axis] - first + 1)
        for a, b in ((0, first), (0, count), (first + count, x.shape[axis])):
            x = ops.assume(x, Condition.at_most(a, b), f"the slice does not fit axis {axis}")
        x = ops.slice_axis(x, axis, first, count)
    return x


@moves("STRIDED_SLICE")
def strided_slice(
    x: Value,
    starts: Value,
    ends: Value,
    steps: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
    scope: Scope,
) -> Value:
    lists = [scope.offsets(each, "its lists") for each in (starts, ends, steps)]
    require(len(set(map(len, lists))) == 1, "its lists differ in length")
    named = sum(not (new_axis_mask | ellipsis_mask) >> at & 1 for at in range(len(lists[0])))
    require(named <= x.rank and ellipsis_mask.bit_count() < 2, "its lists do not fit its operand")
    axis, skipped = 0, x.rank - named
    for at, (first, last, step) in enumerate(zip(*lists)):
        start, end = None if begin_mask >> at & 1 else first, None if end_mask >> at & 1 else last
        if ellipsis_mask >> at & 1:
            axis += skipped
        elif new_axis_mask >> at & 1:
            x, axis = ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])), axis + 1
        elif shrink_axis_mask >> at & 1:
            x = ops.gather(x, [ops.size(0 if start is None else start)], axis)
        else:
            x, axis = _strided(x, axis, start, end, step, offset), axis + 1
    return x


def _strided(
    x: Value, axis: int, start: Dim | None, end: Dim | None, step: Dim, is_offset: bool
) -> Value:
    """As in Python. With `is_offset`, the end is counted from where the start turns out to be."""
    size, stride, backwards = x.shape[axis], maximum(step, -step), one_if_above(0, step)
    x = ops.assume(x, Condition.at_most(1, stride), "a step is zero")
    low, high = -backwards, size - backwards

    def position(given: Dim, origin: Dim) -> Dim:
        if isinstance(given, int) and abs(given) >= _FARTHEST:
            return high if given > 0 else low
        return clamp(origin + given, low, high)

    first = backwards * high if start is None else position(start, size * one_if_above(0, start))
    if end is None:
        last = high - backwards * size
    else:
        last = position(end, first if is_offset else size * one_if_above(0, end))
    count = ceil_div(maximum((last - first) * (1 - 2 * backwards), 0), maximum(stride, 1))
    return ops.slice_axis(x, axis, maximum(first, 0), count, step)
