"""Splits, gathers and scatters."""

from collections.abc import Sequence
from itertools import accumulate

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, FLOAT64, INT64, UINT64, is_float
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import (
    conform,
    known_length,
    with_shape,
    wrap_axis,
)
from tensorkiln.frontends.formula import Term, call
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, ceil_div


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


def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather(x, _along_axis(x, indices, axis))


def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    require(0 <= batch_dims < min(x.rank, indices.rank), f"batch_dims is {batch_dims}")
    for axis in range(batch_dims):
        indices = conform(indices, axis, x.shape[axis], "indices and data differ in batch size")
    batch = [ops.iota(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return ops.gather(x, batch + _coordinates(indices))


def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return _scatter(x, _along_axis(x, indices, axis), updates, reduction)


def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scatter(x, _coordinates(indices), updates, reduction)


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
