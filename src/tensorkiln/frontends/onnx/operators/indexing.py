"""Slices, gathers and scatters."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import (
    known_ints,
    with_length,
    with_shape,
    wrap_axes,
    wrap_axis,
)
from tensorkiln.frontends.formula import Term, positions, taken, where
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.indexing import (
    gather_elements,
    gather_nd,
    scatter_elements,
    scatter_nd,
    split_by_attribute,
)
from tensorkiln.graph import Value
from tensorkiln.symbolic import (
    LARGEST_SIZE,
    Condition,
    Dim,
    ceil_div,
    clamp,
    maximum,
    minimum,
    one_if_above,
)

converts("Split")(split_by_attribute)
converts("GatherElements")(gather_elements)
converts("GatherND")(gather_nd)
converts("Scatter")(scatter_elements)
converts("ScatterElements")(scatter_elements)
converts("ScatterND")(scatter_nd)

_INT32_END = 2**31 - 1


@converts("Slice", since=10)
def slice_(
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
    *,
    scope: Scope,
) -> Value:
    chosen = None if axes is None else known_ints(axes, "the axes")
    lengths = [each.type.size for each in (axes, starts, ends, steps) if each is not None]
    count = next((each for each in lengths if isinstance(each, int)), lengths[0])

    def listed(numbers: Value, role: str) -> list[Dim]:
        return scope.offsets(with_length(numbers, count, role), role)

    strides = None if steps is None else listed(steps, "the steps")
    return slice_along(x, listed(starts, "the starts"), listed(ends, "the ends"), chosen, strides)


@converts("Slice")
def slice_by_attributes(
    x: Value, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Value:
    return slice_along(x, starts, ends, axes, None)


def slice_along(
    x: Value,
    starts: Sequence[Dim],
    ends: Sequence[Dim],
    axes: Sequence[int] | None,
    steps: Sequence[Dim] | None,
) -> Value:
    axes = wrap_axes(range(len(starts)) if axes is None else axes, x.rank)
    steps = [1] * len(axes) if steps is None else steps
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    for axis, start, end, step in zip(axes, starts, ends, steps):
        size, step = x.shape[axis], _within_reach(step)
        x = ops.assume(x, Condition.at_most(1, length := maximum(step, -step)), "a step is zero")
        backwards = one_if_above(0, step)
        first = _position(start, size, 0, size - backwards)
        span = (_position(end, size, -backwards, size - backwards) - first) * (1 - 2 * backwards)
        x = ops.slice_axis(x, axis, first, ceil_div(maximum(span, 0), length), step)
    return x


def _within_reach(step: Dim) -> Dim:
    return max(-LARGEST_SIZE, min(step, LARGEST_SIZE)) if isinstance(step, int) else step


def _position(given: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    """A negative position counts from the end. Exporters write an end as their type's limit."""
    is_int32_limit = given in (_INT32_END, -_INT32_END, -_INT32_END - 1)
    if isinstance(given, int) and (is_int32_limit or abs(given) >= LARGEST_SIZE):
        return high if given > 0 else minimum(low, high)
    return clamp(given + size * one_if_above(0, given), low, high)


@converts("Split", since=13)
def split(
    x: Value,
    sizes: Value | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    result_count: int,
    scope: Scope,
) -> list[Value]:
    require(num_outputs in (None, result_count), "num_outputs is not its number of outputs")
    given: list[Dim] = []
    if sizes is not None and sizes.type.size != 0:
        given = scope.sizes(with_length(sizes, result_count, "the sizes"), "the sizes")
    return split_by_attribute(x, axis=axis, split=given, result_count=result_count)


@converts("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather(x, [indices], wrap_axis(axis, x.rank))


@converts("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = wrap_axis(axis, cache.rank)
    require(axis and mode in ("linear", "circular"), f"it cannot write {mode} along axis {axis}")
    shape = [None if at == axis else size for at, size in enumerate(cache.shape)]
    leading = (update := with_shape(update, shape, "the update")).shape[: axis + 1]
    first = ops.full(leading[:1], 0, INT64) if starts is None else starts
    first = with_shape(ops.cast(first, INT64), leading[:1], "the write indices")
    places = Term(first).reshape(leading[0], *[1] * axis) + positions(leading[-1])
    places = (
        places % cache.shape[axis]
        if mode == "circular"
        else where(places < 0, cache.shape[axis], places)
    )
    return ops.scatter(
        cache, [*(ops.iota(leading, at) for at in range(axis)), places.spread(leading)], update
    )


@converts("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require(x.rank > 1 and {batch_axis, time_axis} == {0, 1}, "it needs the first two axes")
    lengths = with_shape(ops.cast(lengths, INT64), [x.shape[batch_axis]], "the lengths")
    length = Term(lengths).reshape(x.shape[batch_axis], *[1] * time_axis)
    time, row = positions(x.shape[time_axis], batch_axis), positions(x.shape[batch_axis], time_axis)
    source = where(time < length, length - 1 - time, time)
    return taken(x, [row, source] if time_axis else [source, row]).value
