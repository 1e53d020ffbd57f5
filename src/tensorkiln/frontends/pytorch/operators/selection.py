"""Picking and ordering elements by their values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    UINT8,
    DType,
    is_float,
)
from tensorkiln.frontends.conventions import broadcast_to, common_shape, refuse
from tensorkiln.frontends.formula import Term, call, taken, where
from tensorkiln.frontends.pytorch.arguments import along, not_negative
from tensorkiln.frontends.pytorch.numbers import Number, as_size, as_term, check
from tensorkiln.frontends.pytorch.operators.indexing import bag_numbers
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared import selection
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, interval, product

converts("nonzero")(lambda x, *, scope: ops.transpose(selection.nonzero(x, scope=scope), [1, 0]))


@converts("masked_select", sees="moved")
def masked_select(x: Value, mask: Value, *, scope: Scope) -> Value:
    shape = common_shape(x.shape, mask.shape)
    return ops.gather(
        along(broadcast_to(x, shape), None)[0], [scope.true_positions(broadcast_to(mask, shape))]
    )


def as_numbers(x: Value) -> Value:
    return ops.cast(x, UINT8) if x.dtype == BOOL else x


@converts("topk")
def top_k(x: Value, k: Dim, axis: int, largest: bool, _: bool = True) -> Sequence[Value]:
    """Equal elements keep their order, which PyTorch leaves open."""
    x, axis = along(as_numbers(x), axis)
    return selection.top(x, k, axis, largest)


@converts("sort")
def sort(x: Value, *given: Any) -> Sequence[Value]:
    *_, axis, descending = given
    x, axis = along(x, axis)
    return top_k(x, x.shape[axis], axis, descending)


@converts("kthvalue")
def kth_value(x: Value, k: Dim, axis: int, _: bool) -> list[Value]:
    x, axis = along(x, axis)
    return [ops.slice_axis(each, axis, k - 1, 1) for each in top_k(x, k, axis, False)]


@converts("unique_dim")
def unique_along(x: Value, axis: int | None, *_: bool, scope: Scope) -> list[Value]:
    items, _first, inverse, counts = selection.unique(x, axis=axis, scope=scope)
    return [items, ops.reshape(inverse, x.shape) if axis is None else inverse, counts]


converts("_unique _unique2")(lambda x, *_, scope: unique_along(x, None, scope=scope))


@converts("unique_consecutive")
def runs(x: Value, _: bool, __: bool, axis: int | None, *, scope: Scope) -> list[Any]:
    lists, at = along(x, axis)
    items, count = ops.move_axis(lists, at, 0), lists.shape[at]
    is_new = selection.differs_from_previous(ops.reshape(items, (count, product(items.shape[1:]))))
    starts = scope.true_positions(is_new)
    numbers = Term(ops.cumulate("add", ops.cast(is_new, INT64), 0)) - 1
    lengths = Term(ops.pad(starts, 0, -1, 1, ops.size(count))) - starts
    return [
        ops.gather(lists, [starts], at),
        numbers.reshape(*x.shape) if axis is None else numbers,
        lengths,
    ]


@converts("repeat_interleave.Tensor")
def repeated_positions(counts: Value, length: Dim | None, *, scope: Scope) -> Term:
    scope.require((Term(counts) >= 0).value, "a count is negative")
    given = along(ops.cast(counts, INT64), None)[0]
    found = as_size(scope, ops.reduce("add", given, [0]), low=0)
    if length is not None:
        check(scope, Condition.equal(found, length), "the counts do not add up to output_size")
    return bag_numbers(
        Term(ops.cumulate("add", given, 0)) - given, found if length is None else length
    )


def _counted(places: Term, weights: Value, size: Dim) -> Value:
    return ops.scatter(
        ops.full((size,), 0, weights.dtype), [not_negative(places.value, size)], weights, "add"
    )


@converts("bincount")
def bincount(x: Value, weights: Value | None, fewest: Dim, *, to: DType, scope: Scope) -> Value:
    largest = call("max", Term(x).to(INT64).reduce("max", 0), -1)
    size = as_size(scope, call("max", largest + 1, fewest).value, low=0)
    return _counted(Term(x), ops.cast(weights, to) if weights else ops.full(x.shape, 1, to), size)


@converts("histc")
def histogram(x: Value, bins: int, low: float, high: float) -> Value:
    refuse(**{"a range that follows from the data": low == high})
    flat = Term(along(x, None)[0]).to(x.dtype if is_float(x.dtype) else FLOAT64)
    places = call("min", ((flat - low) * bins / (high - low)).to(INT64), bins - 1)
    places = where((flat >= low) & (flat <= high), places, bins)
    return ops.slice_axis(_counted(places, ops.full(flat.shape, 1, INT64), bins + 1), 0, 0, bins)


@converts("searchsorted")
def search_sorted(
    lists: Value, items: Number, _: bool, is_right: bool, side: str | None, order: Value | None
) -> Term:
    """By halving. NaN is greater than every number."""
    refuse(sorter=order)
    size, wanted = (
        lists.shape[-1],
        as_term(items, FLOAT64 if not isinstance(items, Value) else items.dtype),
    )
    common = np.promote_types(lists.dtype, wanted.value.dtype)
    common = lists.dtype if is_float(lists.dtype) and not isinstance(items, Value) else common
    wanted, found = wanted.to(common), Term(ops.full(wanted.shape, 0, INT64))
    rows = [Term(ops.iota(wanted.shape, at)) for at in range(lists.rank - 1)]
    for bit in reversed(range(int(min(interval(size)[1], 2**32)).bit_length())):
        tried = found + (1 << bit)
        seen = taken(lists, [*rows, call("min", tried, size) - 1]).to(common)
        is_before = ~(seen > wanted if is_right or side == "right" else seen >= wanted)
        found = where((tried <= size) & is_before, tried, found)
    return found
