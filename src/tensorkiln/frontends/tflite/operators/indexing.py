"""Gathers, scatters and selections."""

from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT32, INT64, limits
from tensorkiln.base.scalars import identity_of
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, conform, with_shape, wrap_axis
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared import creation, selection
from tensorkiln.frontends.shared import indexing as shared
from tensorkiln.frontends.tflite.operators.arithmetic import skipping_nan
from tensorkiln.frontends.tflite.quantisation import Format, Tensor
from tensorkiln.frontends.tflite.registry import computes, converts, moves
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import LARGEST_SIZE, Condition


def _from_the_start(indices: Value) -> Value:
    """To LiteRT a negative index is an error, so it is moved to beyond every axis."""
    require(indices.dtype.kind == "i", f"the indices are {indices.dtype}")
    if ops.is_known(indices) and (known := ops.contents(indices)).dtype != object:
        require(known.min(initial=0) >= 0, f"index {known.min(initial=0)} is negative")
        return indices
    wide = indices if indices.dtype == INT64 else ops.cast(indices, INT32)
    return compute("select", compute("less", wide, 0), limits(wide.dtype)[1], wide)


@moves("GATHER")
def gather(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    axis, shared = (
        wrap_axis(axis, x.rank),
        batch_dims + indices.rank if batch_dims < 0 else batch_dims,
    )
    require(0 <= shared <= min(axis, indices.rank), f"batch_dims is {batch_dims}")
    indices = _from_the_start(indices)
    for at in range(shared):
        indices = conform(indices, at, x.shape[at], "indices and data differ in batch size")
    if not shared:
        return ops.gather(x, [indices], axis)
    picks = indices.shape[shared:]
    spaced = ops.reshape(indices, (*indices.shape[:shared], *[1] * (axis - shared), *picks))
    shape = (*x.shape[:axis], *picks)
    return ops.gather(
        x, [*(ops.iota(shape, at) for at in range(axis)), broadcast_to(spaced, shape)]
    )


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Tensor, table: Tensor, *, out: Format) -> Value:
    rows = table.value if out.dtype == table.dtype else table.as_offset_weights()
    return ops.gather(rows, [_from_the_start(indices.value)])


@moves("GATHER_ND")
def gather_nd(x: Value, indices: Value) -> Value:
    return shared.gather_nd(x, _from_the_start(indices))


@moves("SCATTER_ND")
def scatter_nd(indices: Value, updates: Value, shape: Value, *, scope: Scope) -> Value:
    zeros = ops.full(tuple(scope.sizes(shape, "the shape")), 0, updates.dtype)
    return shared.scatter_nd(zeros, _from_the_start(indices), updates, reduction="add")


@moves("SPARSE_TO_DENSE")
def sparse_to_dense(
    indices: Value,
    shape: Value,
    values: Value,
    default: Value,
    *,
    validate_indices: bool = False,
    scope: Scope,
) -> Value:
    indices = _from_the_start(indices)
    indices = ops.reshape(indices, (*indices.shape, 1, 1)[:2]) if indices.rank < 2 else indices
    blank = ops.broadcast(ops.reshape(default, ()), scope.sizes(shape, "the shape"))
    return shared.scatter_nd(blank, indices, broadcast_to(values, indices.shape[:-1]))


@moves("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    require(starts.shape == (x.rank,) and update.rank == x.rank, "its operands differ in rank")
    places = []
    for axis, (size, length) in enumerate(zip(x.shape, update.shape)):
        x = ops.assume(x, Condition.at_most(length, size), "the update is larger than the operand")
        start = ops.cast(ops.slice_axis(starts, 0, axis, 1), INT64)
        start = ops.broadcast(compute("max", compute("min", start, size - length), 0), update.shape)
        places.append(compute("add", ops.iota(update.shape, axis), start))
    return ops.scatter(x, places, update) if places else update


@moves("REVERSE_SEQUENCE")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0) -> Value:
    along, batch = wrap_axis(seq_dim, x.rank), wrap_axis(batch_dim, x.rank)
    shape = (lengths.type.size, *[1] * (x.rank - batch - 1))
    limits = broadcast_to(ops.reshape(ops.cast(lengths, INT64), shape), x.shape)
    at = ops.iota(x.shape, along)
    mirrored = compute("sub", compute("sub", limits, 1), at)
    return shared.gather_elements(
        x, compute("select", compute("less", at, limits), mirrored, at), axis=along
    )


def by_segment(combine: str, x: Value, ids: Value, count: Value, *, scope: Scope) -> Value:
    """Elements with a negative id go to a spare segment, which is dropped."""
    sizes = scope.sizes(count, "the count")
    require(len(sizes) == 1 and ids.rank <= x.rank, "its operands do not fit")
    (size,), ids = sizes, with_shape(ops.cast(ids, INT64), x.shape[: ids.rank], "the ids")
    start = identity_of(combine, x.dtype)
    start = float(np.nan_to_num(x.dtype.type(start))) if x.dtype.kind == "f" else start
    blank = ops.full((size + 1, *x.shape[ids.rank :]), start, x.dtype)
    places = compute("max", compute("add", ids, 1), 0)
    combined = ops.scatter(blank, [places], skipping_nan(combine, x), combine)
    return ops.slice_axis(combined, 0, 1, size)


for name, combine in {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}.items():
    computes(f"UNSORTED_SEGMENT_{name}")(partial(by_segment, combine))


@computes("SEGMENT_SUM")
def segment_sum(x: Value, ids: Value, *, scope: Scope) -> Value:
    count = compute("max", compute("add", ops.reduce("max", ids, range(ids.rank)), 1), 0)
    return by_segment("add", x, ids, count, scope=scope)


@moves("ONE_HOT")
def one_hot(
    indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0, scope: Scope
) -> Value:
    """A negative index is nowhere, and does not count from the end."""
    values = ops.concat([ops.reshape(each, [1]) for each in (off, on)], 0)
    indices = ops.cast(indices, INT64)
    nowhere = compute("select", compute("less", indices, 0), LARGEST_SIZE, indices)
    return creation.one_hot(nowhere, depth, values, axis=axis, scope=scope)


@moves("TOPK_V2")
def top_k(x: Value, k: Value, *, scope: Scope) -> tuple[Value, Value]:
    _, indices = selection.top_k(skipping_nan("max", x), k, scope=scope)
    return shared.gather_elements(x, indices, axis=-1), indices


@moves("UNIQUE")
def unique(x: Value, *, idx_out_type: int = 0, scope: Scope) -> tuple[Value, Value]:
    distinct, _, inverse, _ = selection.unique(x, sorted=0, scope=scope)
    return distinct, inverse


@moves("WHERE")
def where(x: Value, *, scope: Scope) -> Value:
    return ops.transpose(selection.nonzero(x, scope=scope), [1, 0])
