"""Slices and gathers."""

from collections.abc import Sequence
from itertools import accumulate

from tensorkiln import ops
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import conform, known_ints, known_sizes, wrap_axes, wrap_axis
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.graph import Value
from tensorkiln.graph.signature import LARGEST_SIZE
from tensorkiln.symbolic import Condition, Dim, ceil_div, clamp, maximum, minimum


@converts("Slice", since=10)
def slice_(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    return _slice(
        x,
        known_sizes(starts, "the starts"),
        known_sizes(ends, "the ends"),
        None if axes is None else known_ints(axes, "the axes"),
        None if steps is None else known_ints(steps, "the steps"),
    )


@converts("Slice")
def slice_by_attributes(
    x: Value, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Value:
    return _slice(x, starts, ends, axes, None)


def _slice(
    x: Value,
    starts: Sequence[Dim],
    ends: Sequence[Dim],
    axes: Sequence[int] | None,
    steps: Sequence[int] | None,
) -> Value:
    axes = wrap_axes(range(len(starts)) if axes is None else axes, x.rank)
    steps = [1] * len(axes) if steps is None else steps
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    for axis, start, end, step in zip(axes, starts, ends, steps):
        require(step != 0, "a step is zero")
        size, step = x.shape[axis], max(-LARGEST_SIZE, min(step, LARGEST_SIZE))
        if step > 0:
            first = _position(start, size, 0, size)
            span = _position(end, size, 0, size) - first
        else:
            first = _position(start, size, 0, size - 1)
            span = first - _position(end, size, -1, size - 1)
        x = ops.slice_axis(x, axis, first, ceil_div(maximum(span, 0), abs(step)), step)
    return x


def _position(given: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    """A negative position counts from the end. Exporters write "the end" as a huge number."""
    if isinstance(given, int) and abs(given) >= LARGEST_SIZE:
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
) -> list[Value]:
    require(num_outputs in (None, result_count), "num_outputs is not its number of outputs")
    given = [] if sizes is None else known_sizes(sizes, "the sizes")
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
    require(x.rank == indices.rank, f"indices {indices.type} and data {x.type} differ in rank")
    positions = [ops.iota(indices.shape, each) for each in range(x.rank)]
    positions[wrap_axis(axis, x.rank)] = indices
    return ops.gather(x, positions)


@converts("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    require(0 <= batch_dims < min(x.rank, indices.rank), f"batch_dims is {batch_dims}")
    for axis in range(batch_dims):
        indices = conform(indices, axis, x.shape[axis], "indices and data differ in batch size")
    (depth,) = known_ints(ops.dims(indices.shape[-1:]), "the length of an index")
    require(0 < depth <= x.rank - batch_dims, f"indices of length {depth} do not fit {x.type}")
    shape, last = indices.shape[:-1], indices.rank - 1
    batch = [ops.iota(shape, axis) for axis in range(batch_dims)]
    parts = [ops.reshape(ops.slice_axis(indices, last, at, 1), shape) for at in range(depth)]
    return ops.gather(x, batch + parts)
