"""Reading and writing at positions that are data."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base.dtypes import (
    BOOL,
    INT64,
    UINT8,
    is_float,
)
from tensorkiln.base.scalars import identity_of
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, common_shape, conform
from tensorkiln.frontends.formula import Term, call, taken, where
from tensorkiln.frontends.pytorch.arguments import along, not_negative
from tensorkiln.frontends.pytorch.numbers import Number, as_term
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared import indexing, selection
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, Shape, minimum, product

_COMBINES = {
    "sum": "add",
    "add": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}
_SUM, _MEAN, _MAX = range(3)


@converts("embedding", sees="moved")
def embedding(table: Value, indices: Value, *_: object) -> Value:
    """The other arguments concern gradients."""
    return ops.gather(table, [not_negative(indices, table.shape[0])])


@converts("index_select", sees="moved")
def index_select(x: Value, axis: int, indices: Value) -> Value:
    x, axis = along(x, axis)
    return ops.gather(x, [not_negative(along(indices, None)[0], x.shape[axis])], axis)


def _along_axis(x: Value, axis: int, indices: Value) -> tuple[Value, int, Value]:
    x, axis = along(x, axis)
    if indices.rank != x.rank:
        indices = ops.reshape(indices, (*[1] * (x.rank - 1), indices.type.size))
    return x, axis, not_negative(indices, x.shape[axis])


@converts("gather", sees="moved")
def gather(x: Value, axis: int, indices: Value, _: bool, *, shape: Shape) -> Value:
    x, axis, indices = _along_axis(x, axis, indices)
    return ops.reshape(indexing.gather_elements(x, indices, axis=axis), shape)


@converts("scatter")
def scatter(
    x: Value, axis: int, indices: Value, source: Number, combine: str | None = None
) -> Value:
    if indices.type.size == 0:
        return x
    x, axis, indices = _along_axis(x, axis, indices)
    reduction = _COMBINES[combine] if combine else "none"
    updates = _cut_to(as_term(source, x.dtype).value, indices.shape)
    return indexing.scatter_elements(x, indices, updates, axis=axis, reduction=reduction)


def _cut_to(source: Value, shape: Shape) -> Value:
    """A source may be larger than its indices."""
    for axis, size in enumerate(shape[: source.rank]):
        source = ops.assume(
            source, Condition.at_most(size, source.shape[axis]), "the source is too small"
        )
        source = ops.slice_axis(source, axis, 0, size)
    return ops.broadcast(source, shape)


converts("scatter_add")(lambda x, axis, indices, source: scatter(x, axis, indices, source, "add"))


@converts("scatter_reduce")
def scatter_reduce(
    x: Value, axis: int, indices: Value, source: Value, combine: str, includes_self: bool
) -> Term | Value:
    """A mean of whole numbers rounds down."""
    summing = "sum" if combine == "mean" else combine
    if not includes_self:
        x = scatter(x, axis, indices, identity_of(_COMBINES[summing], x.dtype))
    totals = scatter(x, axis, indices, source, summing)
    if combine != "mean":
        return totals
    counts = scatter(ops.full(x.shape, int(includes_self), x.dtype), axis, indices, 1, "sum")
    divisor = call("max", counts, 1)
    return (
        Term(totals) / divisor
        if is_float(x.dtype)
        else (Term(totals) - Term(totals) % divisor) / divisor
    )


def _advanced(
    x: Value, given: Sequence[Value | None], scope: Scope
) -> tuple[list[int], list[Value]]:
    """The axes that are indexed, and an index for each. A mask stands for several."""
    axes: list[int] = []
    indices: list[Value] = []
    at = 0
    for each in given:
        if each is not None and each.dtype in (BOOL, UINT8):
            require(each.rank, "a mask has no axes")
            for axis, size in enumerate(x.shape[at : at + each.rank]):
                each = conform(each, axis, size, "the mask does not have the shape of the data")
            rows = Term(selection.nonzero(each, scope=scope))
            found = [rows.part(0, n).reshape(rows.shape[1]).value for n in range(each.rank)]
        else:
            found = [] if each is None else [ops.cast(each, INT64)]
        axes, indices, at = (
            [*axes, *range(at, at + len(found))],
            indices + found,
            at + max(len(found), 1),
        )
    shape = common_shape(*(each.shape for each in indices))
    return axes, [broadcast_to(each, shape) for each in indices]


def _are_neighbours(axes: list[int]) -> bool:
    return axes[-1] - axes[0] == len(axes) - 1


def _with_first(axes: Sequence[int], rank: int) -> list[int]:
    return [*axes, *(at for at in range(rank) if at not in axes)]


@converts("index _unsafe_index", sees="moved")
def index(x: Value, given: Sequence[Value | None], *, scope: Scope) -> Value:
    """The indices' axes take the place of neighbours, and otherwise come first."""
    axes, indices = _advanced(x, given, scope)
    if _are_neighbours(axes):
        return ops.gather(x, indices, axes[0])
    return ops.gather(ops.transpose(x, _with_first(axes, x.rank)), indices)


@converts("index_put _unsafe_index_put")
def index_put(
    x: Value, given: Sequence[Value | None], values: Value, accumulates: bool, *, scope: Scope
) -> Value:
    if not x.rank:
        x = ops.reshape(x, [1])
    match given:
        case [Value() as mask] if mask.dtype == BOOL and values.type.size == 1 and not accumulates:
            flags = Term(mask).reshape(*mask.shape, *[1] * (x.rank - mask.rank))
            return where(flags, Term(values).reshape().to(x.dtype), x).value
    axes, indices = _advanced(x, given, scope)
    order, start, count = (
        _with_first(axes, x.rank),
        axes[0] * _are_neighbours(axes),
        indices[0].rank,
    )
    others = [x.shape[at] for at in order[len(axes) :]]
    shape = (*others[:start], *indices[0].shape, *others[start:])
    values = ops.reshape(
        ops.cast(values, x.dtype), values.shape[max(values.rank - len(shape), 0) :]
    )
    updates = ops.transpose(
        broadcast_to(values, shape), _with_first(range(start, start + count), len(shape))
    )
    combine = ("max" if x.dtype == BOOL else "add") if accumulates else None
    changed = ops.scatter(ops.transpose(x, order), indices, updates, combine)
    return ops.transpose(changed, map(order.index, range(x.rank)))


@converts("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Term:
    """One spare element serves the places that are not chosen."""
    shape, count = common_shape(x.shape, mask.shape), source.type.size
    flags = Term(broadcast_to(mask, shape)).reshape(product(shape))
    ranks = Term(ops.cumulate("add", flags.to(INT64).value, 0))
    spaced = ops.pad(ops.reshape(source, [count]), 0, 1, 0, ops.constant(0, x.dtype))
    return where(flags.reshape(*shape), taken(spaced, [ranks.reshape(*shape)]), x)


def bag_numbers(starts: Term, count: Dim) -> Term:
    """For each of `count` positions, the last of the ascending `starts` that it has reached."""
    places = not_negative(starts.value, count + 1)
    marks = ops.scatter(
        ops.full((count + 1,), 0, INT64), [places], ops.full(starts.shape, 1, INT64), "add"
    )
    return Term(ops.cumulate("add", marks, 0)).part(0, 0, count) - 1


@converts("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    table: Value,
    ids: Value,
    offsets: Value,
    _: bool,
    mode: int,
    __: bool,
    weights: Value | None,
    includes_last: bool,
    padding: int,
    *,
    scope: Scope,
) -> list[Term]:
    """Padding, and whatever follows the last bag, goes to a spare one."""
    (count,), bags = ids.shape, offsets.shape[0] - includes_last
    scope.require(
        Term(offsets).part(0, 0, minimum(bags, 1)).equals(0).value, "the first offset is not 0"
    )
    places = where(Term(ids).equals(padding), bags, bag_numbers(Term(offsets), count)).value
    rows = Term(embedding(table, ids))
    rows = rows * Term(weights).reshape(count, 1) if weights else rows

    def per_bag(combine: str, items: Value) -> Term:
        start = ops.full((bags + 1, items.shape[1]), identity_of(combine, items.dtype), items.dtype)
        return Term(ops.scatter(start, [places], items, combine)).part(0, 0, bags)

    sizes = per_bag("add", ops.full((count, 1), 1, table.dtype))
    found = per_bag("max" if mode == _MAX else "add", rows.value)
    return [
        {_SUM: found, _MEAN: found / call("max", sizes, 1), _MAX: where(sizes > 0, found, 0)}[mode]
    ]
