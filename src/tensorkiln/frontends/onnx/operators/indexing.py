"""Slices, gathers and scatters."""

from collections.abc import Sequence
from itertools import accumulate

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, FLOAT64, INT64, UINT64, is_float
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import (
    conform,
    known_ints,
    known_length,
    with_length,
    with_shape,
    wrap_axes,
    wrap_axis,
)
from tensorkiln.frontends.formula import Term, call, positions, taken, where
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import LARGEST_SIZE, Condition, Dim, ceil_div, clamp, maximum, minimum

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
        backwards = clamp(-step, 0, 1)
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
    return clamp(given + size * clamp(-given, 0, 1), low, high)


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


@converts("Split")
def split_by_attribute(
    x: Value, *, axis: int = 0, split: Sequence[Dim] = (), result_count: int
) -> list[Value]:
    axis = wrap_axis(axis, x.rank)
    total = x.shape[axis]
    share = ceil_div(total, result_count)
    sizes = split or [share] * (result_count - 1) + [total - share * (result_count - 1)]
    problem = f"cannot split {total} into {result_count} parts of {list(sizes)}"
    require(len(sizes) == result_count, problem)
    for condition in (
        Condition.equal(sum(sizes), total),
        *(Condition.at_most(0, n) for n in sizes),
    ):
        x = ops.assume(x, condition, problem)
    starts = accumulate(sizes, initial=0)
    return [ops.slice_axis(x, axis, start, size) for start, size in zip(starts, sizes)]


@converts("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather(x, [indices], wrap_axis(axis, x.rank))


@converts("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather(x, _along_axis(x, indices, axis))


@converts("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    require(0 <= batch_dims < min(x.rank, indices.rank), f"batch_dims is {batch_dims}")
    for axis in range(batch_dims):
        indices = conform(indices, axis, x.shape[axis], "indices and data differ in batch size")
    batch = [ops.iota(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return ops.gather(x, batch + _coordinates(indices))


@converts("ScatterElements")
@converts("Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(x, _along_axis(x, indices, axis), updates, reduction)


@converts("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scatter(x, _coordinates(indices), updates, reduction)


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


def _scatter(x: Value, indices: list[Value], updates: Value, reduction: str) -> Value:
    known = ("none", "add", "mul", "max", "min", "mean")
    require(reduction in known, f"there is no reduction {reduction!r}")
    updates = with_shape(updates, (*indices[0].shape, *x.shape[len(indices) :]), "the updates")
    if reduction == "mean":
        return _scatter_mean(x, indices, updates)
    combine = (
        {"add": "max", "mul": "min"}.get(reduction, reduction) if x.dtype == BOOL else reduction
    )
    return ops.scatter(x, indices, updates, None if reduction == "none" else combine)


def _scatter_mean(x: Value, indices: list[Value], updates: Value) -> Value:
    """Integers round down. Quotients and remainders are summed apart, so that none overflows."""

    def summed(data: Term, more: Term) -> Term:
        return Term(ops.scatter(data.value, indices, more.value, "add"))

    wide = FLOAT64 if is_float(x.dtype) else UINT64 if x.dtype == UINT64 else INT64
    data, more = Term(x).to(wide), Term(updates).to(wide)
    counts = summed(*(Term(ops.full(each.shape, 1, wide)) for each in (x, updates)))
    shares = Term(ops.gather(counts.value, indices))
    if is_float(x.dtype):
        return summed(data / counts, more / shares).to(x.dtype).value
    whole = summed(data / counts, more / shares)
    rest = summed(call("rem", data, counts), call("rem", more, shares))
    return (whole + (rest - rest % counts) / counts).to(x.dtype).value


def _along_axis(x: Value, indices: Value, axis: int) -> list[Value]:
    require(x.rank == indices.rank, f"indices {indices.type} and data {x.type} differ in rank")
    positions = [ops.iota(indices.shape, each) for each in range(x.rank)]
    positions[wrap_axis(axis, x.rank)] = indices
    return positions


def _coordinates(indices: Value) -> list[Value]:
    """One tensor for each entry along the last axis."""
    require(indices.rank and indices.shape[-1] != 0, f"{indices.type} holds no coordinates")
    depth = known_length(ops.iota(indices.shape[-1:]), "an index")
    parts = (ops.slice_axis(indices, indices.rank - 1, at, 1) for at in range(depth))
    return [ops.reshape(part, indices.shape[:-1]) for part in parts]
