"""Picking elements by their values, so that data decides an order or a size."""

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, INT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import one_number, wrap_axis
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value, apply
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, Dim, product


def nonzero(x: Value, *, scope: Scope) -> Value:
    found = scope.true_positions(ops.cast(x, BOOL))
    row = ops.reshape(found, (1, *found.shape))
    strides = (product(x.shape[axis + 1 :]) for axis in range(x.rank))
    rows = [
        compute("rem", compute("div", row, stride), size) for stride, size in zip(strides, x.shape)
    ]
    return ops.concat(rows, 0) if rows else ops.slice_axis(row, 0, 0, 0)


def compress(x: Value, condition: Value, *, axis: int | None = None, scope: Scope) -> Value:
    require((condition.dtype, condition.rank) == (BOOL, 1), f"the condition is {condition.type}")
    x, axis = _flat_or_along(x, axis)
    return ops.gather(x, [scope.true_positions(condition)], axis)


def _flat_or_along(x: Value, axis: int | None) -> tuple[Value, int]:
    return (ops.reshape(x, [x.type.size]), 0) if axis is None else (x, wrap_axis(axis, x.rank))


def top_k(
    x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1, scope: Scope
) -> tuple[Value, Value]:
    """The result is sorted whether or not that is asked for."""
    return top(x, scope.sizes(one_number(k, "k"), "k")[0], axis, bool(largest))


def top_k_by_attribute(x: Value, *, k: int, axis: int = -1) -> tuple[Value, Value]:
    return top(x, k, axis, True)


def top(x: Value, k: Dim, axis: int, largest: bool) -> tuple[Value, Value]:
    axis = wrap_axis(axis, x.rank)
    for condition in (Condition.at_most(0, k), Condition.at_most(k, x.shape[axis])):
        x = ops.assume(x, condition, f"k does not fit an axis of size {x.shape[axis]}")
    lists = ops.move_axis(x, axis, -1)
    keys = ops.reshape(ops.ranks(lists, largest), (product(lists.shape[:-1]), x.shape[axis], 1))
    order = ops.reshape(apply(ops.Sort(k), keys), (*lists.shape[:-1], k))
    indices = ops.move_axis(order, -1, axis)
    places = [indices if at == axis else ops.iota(indices.shape, at) for at in range(x.rank)]
    return ops.gather(x, places), indices


def unique(
    x: Value, *, axis: int | None = None, sorted: int = 1, scope: Scope
) -> tuple[Value, ...]:
    """The distinct items, where each first occurs, which one each item is, and their counts."""
    x, axis = _flat_or_along(x, axis)
    total, items = x.shape[axis], ops.move_axis(x, axis, 0)
    keys = ops.reshape(items, (total, product(items.shape[1:])))
    order = _order(keys)
    is_new = differs_from_previous(ops.gather(keys, [order]))
    starts = scope.true_positions(is_new)
    ends = ops.pad(starts, 0, -1, 1, ops.size(total))
    firsts, counts = ops.gather(order, [starts]), compute("sub", ends, starts)
    ranks = compute("sub", ops.cumulate("add", ops.cast(is_new, INT64), 0), 1)
    inverse = ops.scatter(ranks, [order], ranks)
    if not sorted:
        by_arrival = _order(ops.reshape(firsts, (*firsts.shape, 1)))
        firsts, counts = (ops.gather(each, [by_arrival]) for each in (firsts, counts))
        inverse = ops.gather(
            ops.scatter(by_arrival, [by_arrival], ops.iota(firsts.shape)), [inverse]
        )
    return ops.gather(x, [firsts], axis), firsts, inverse, counts


def _order(keys: Value) -> Value:
    order = apply(ops.Sort(keys.shape[0]), ops.reshape(ops.ranks(keys), (1, *keys.shape)))
    return ops.reshape(order, keys.shape[:1])


def differs_from_previous(rows: Value) -> Value:
    previous = ops.pad(rows, 0, 1, -1, ops.constant(0, rows.dtype))
    differs = ops.reduce("max", compute("not", compute("equal", rows, previous)), [1])
    is_first = compute("equal", ops.iota(rows.shape[:1]), 0)
    return compute("or", ops.reshape(differs, rows.shape[:1]), is_first)
