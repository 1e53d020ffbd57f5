"""Views, copies, joins and padding."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from tensorkiln import ops
from tensorkiln.base.dtypes import (
    DType,
)
from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.conventions import broadcast_to, reversed_along
from tensorkiln.frontends.formula import number, positions, taken, total
from tensorkiln.frontends.pytorch.arguments import along, viewed_by
from tensorkiln.frontends.pytorch.numbers import Number, as_term, check
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.pytorch.tensors import order_in_memory
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared import indexing, shapes
from tensorkiln.frontends.shared.precision import converted
from tensorkiln.graph import Value, apply
from tensorkiln.symbolic import (
    LARGEST_SIZE,
    Condition,
    Dim,
    Shape,
    ceil_div,
    clamp,
    interval,
    maximum,
    minimum,
    one_if_above,
    product,
)

if TYPE_CHECKING:
    from tensorkiln.frontends.pytorch.importer import Importer

converts(
    "alias clone detach lift_fresh lift_fresh_copy prims.view_of prims.device_put", sees="moved"
)(lambda x: x)
converts("permute prims.transpose", sees="moved")(
    lambda x, order: ops.transpose(x, (at % x.rank for at in order))
)
converts("view.dtype", sees="narrow")(lambda x, *, to: ops.bitcast(x, to))
converts("_neg_view")(partial(ops.compute, "neg"))


@converts("_to_copy prims.convert_element_type", sees="narrow")
def convert(x: Value, *, to: DType) -> Value:
    return converted(x, to)


@converts("copy", sees="narrow")
def copy(old: Value, new: Value, *, to: DType) -> Value:
    new = ops.reshape(new, new.shape[max(new.rank - old.rank, 0) :])
    return broadcast_to(converted(new, to), old.shape)


@converts("view _unsafe_view unsqueeze prims.reshape", sees="moved")
def reshape(x: Value, _: object, *, shape: Shape) -> Value:
    fits = Condition.equal(x.type.size, product(shape))
    return ops.reshape(
        ops.assume(x, fits, f"cannot reshape {list(x.shape)} to {list(shape)}"), shape
    )


@converts("squeeze prims.squeeze", sees="moved")
def squeeze(x: Value, axes: Sequence[int] | int | None = None, *, shape: Shape) -> Value:
    """PyTorch has traced a size that may vary as one that stays."""
    chosen = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    for size in (x.shape[at] for at in chosen if x.rank and x.shape[at] != 1):
        stays = Condition.at_most(2, size) | Condition.equal(size, 0)
        x = ops.assume(
            x, stays, "a size of 1 would lose its axis. Name only axes that are always 1"
        )
    return ops.reshape(x, shape)


@converts("expand", sees="moved")
def expand(x: Value, *_: object, shape: Shape) -> Value:
    return broadcast_to(x, shape)


@converts("prims.broadcast_in_dim", sees="moved")
def broadcast_in_dim(x: Value, _: object, axes: Sequence[int], *, shape: Shape) -> Value:
    sizes = dict(zip(axes, x.shape))
    return broadcast_to(ops.reshape(x, (sizes.get(at, 1) for at in range(len(shape)))), shape)


@converts("repeat", sees="moved")
def repeat(x: Value, counts: Sequence[Dim], *, scope: Scope) -> Value:
    x = ops.reshape(x, (*[1] * (len(counts) - x.rank), *x.shape))
    return shapes.tile(x, ops.dims(counts), scope=scope)


@converts("flip prims.rev", sees="moved")
def flip(x: Value, axes: Sequence[int]) -> Value:
    return reduce(reversed_along, [at % x.rank for at in axes if x.rank], x)


def _from_the_start(position: Dim, size: Dim) -> Dim:
    return position + size * one_if_above(0, position)


def _span(size: Dim, start: Dim | None, end: Dim | None, step: Dim) -> tuple[Dim, Dim]:
    """Where a slice starts, and how many elements it has."""

    def bounded(position: Dim) -> Dim:
        low, high = interval(position)
        if low >= LARGEST_SIZE or high <= -LARGEST_SIZE:
            return size if low > 0 else 0
        return clamp(_from_the_start(position, size), 0, size)

    first, last = 0 if start is None else bounded(start), size if end is None else bounded(end)
    return first, ceil_div(maximum(last - first, 0), step)


@converts("slice", sees="moved")
def slice_of(x: Value, axis: int, start: Dim | None, end: Dim | None, step: Dim) -> Value:
    return ops.slice_axis(x, axis % x.rank, *_span(x.shape[axis], start, end, step), step)


def _checked_index(x: Value, axis: int, index: Dim) -> tuple[Value, Dim]:
    size, problem = x.shape[axis], f"index {index} is outside an axis of size {x.shape[axis]}"
    for inside in (Condition.at_most(-size, index), Condition.at_most(index + 1, size)):
        x = ops.assume(x, inside, problem)
    return x, _from_the_start(index, size)


@converts("select", sees="moved")
def select(x: Value, axis: int, index: Dim) -> Value:
    x, index = _checked_index(x, axis, index)
    axis %= x.rank
    return ops.reshape(ops.slice_axis(x, axis, index, 1), x.shape[:axis] + x.shape[axis + 1 :])


@converts("slice_scatter", sees="moved")
def slice_scatter(
    x: Value, part: Value, axis: int, start: Dim | None, end: Dim | None, step: Dim
) -> Value:
    axis, size = axis % x.rank, x.shape[axis]
    first, count = _span(size, start, end, step)
    part = broadcast_to(converted(part, x.dtype), x.type.with_axis(axis, count).shape)
    if step != 1:
        places = (positions(count) * step + first).value
        return ops.move_axis(
            ops.scatter(ops.move_axis(x, axis, 0), [places], ops.move_axis(part, axis, 0)), 0, axis
        )
    before, after = (
        ops.slice_axis(x, axis, 0, first),
        ops.slice_axis(x, axis, first + count, size - first - count),
    )
    return ops.concat(
        [each for each in (before, part, after) if each.shape[axis] != 0] or [x], axis
    )


@converts("select_scatter", sees="moved")
def select_scatter(x: Value, part: Value, axis: int, index: Dim) -> Value:
    x, index = _checked_index(x, axis, index)
    return slice_scatter(
        x, ops.reshape(part, x.type.with_axis(axis % x.rank, 1).shape), axis, index, index + 1, 1
    )


@converts("split_with_sizes", sees="moved")
def split(x: Value, sizes: Sequence[Dim], axis: int) -> list[Value]:
    return (
        indexing.split_by_attribute(x, axis=axis, split=sizes, result_count=len(sizes))
        if sizes
        else []
    )


@converts("cat", sees="moved")
def cat(parts: Sequence[Value], axis: int, *, to: DType, shape: Shape) -> Value:
    """An empty vector may stand among tensors of any rank."""
    kept = [converted(x, to) for x in parts if x.shape != (0,)]
    return shapes.concat(*kept, axis=axis) if kept else ops.full(shape, 0, to)


def _padded_axes(x: Value, pads: Sequence[Dim]) -> list[tuple[int, Dim, Dim]]:
    return list(zip(reversed(range(x.rank)), pads[::2], pads[1::2]))


@converts("constant_pad_nd", sees="narrow")
def pad(x: Value, pads: Sequence[Dim], fill: Number) -> Value:
    for axis, before, after in _padded_axes(x, pads):
        x = ops.assume(
            x,
            Condition.at_most(0, x.shape[axis] + before + after),
            "the pads cut more than there is",
        )
        x = ops.pad(x, axis, before, after, as_term(fill, x.dtype).value)
    return x


def _extend(mode: str, x: Value, pads: Sequence[Dim]) -> Value:
    for axis, before, after in _padded_axes(x, pads):
        fewest = maximum(before, after, 0) + 1 if mode == "reflect" else 1
        x = ops.assume(
            x, Condition.at_most(fewest, x.shape[axis]), f"axis {axis} is too short to pad"
        )
        x = apply(ops.Extend(axis, before, x.shape[axis] + before + after, mode), x)
    return x


for rank in (1, 2, 3):
    converts(f"reflection_pad{rank}d", sees="moved")(partial(_extend, "reflect"))
    converts(f"replication_pad{rank}d", sees="moved")(partial(_extend, "edge"))


@converts("unfold", sees="moved")
def unfold(x: Value, axis: int, size: Dim, step: int) -> Value:
    x, axis = along(x, axis)
    x = ops.assume(x, Condition.at_most(size, x.shape[axis]), "the window is longer than the axis")
    places = positions((x.shape[axis] - size) // step + 1, 1) * step + positions(size)
    return ops.move_axis(taken(x, [places], axis).value, axis + 1, -1)


def _with_diagonal_first(
    x: Value, offset: int, axes: Sequence[int]
) -> tuple[list[int], list[Value]]:
    """An order of axes that starts with the two, and the diagonal's indices into them."""
    first, second = (at % x.rank for at in axes)
    down, across = max(-offset, 0), max(offset, 0)
    count = maximum(minimum(x.shape[first] - down, x.shape[second] - across), 0)
    order = [first, second, *(at for at in range(x.rank) if at not in (first, second))]
    return order, [(positions(count) + start).value for start in (down, across)]


@converts("diagonal", sees="moved")
def diagonal(x: Value, offset: int, *axes: int) -> Value:
    order, indices = _with_diagonal_first(x, offset, axes)
    return ops.move_axis(ops.gather(ops.transpose(x, order), indices), 0, -1)


@converts("diagonal_scatter", sees="moved")
def diagonal_scatter(x: Value, part: Value, offset: int, *axes: int) -> Value:
    order, indices = _with_diagonal_first(x, offset, axes)
    changed = ops.scatter(ops.transpose(x, order), indices, ops.move_axis(part, -1, 0))
    return ops.transpose(changed, map(order.index, range(x.rank)))


def _storage(node: Any, importer: "Importer") -> tuple[Value, list[int], Dim]:
    """The tensor that a view is of, its axes in the order of memory, and where it starts there."""
    node = viewed_by(node)
    example = node.meta["val"]
    order, start = order_in_memory(example), importer.sizes.of(example.storage_offset())
    if order is None or start is None:
        raise UnsupportedError("it reads a tensor with gaps. Call .contiguous() on that first.")
    return importer.items[node], order, start


def _places(
    sizes: Sequence[Dim], strides: Sequence[Dim], start: Dim, size: Dim, scope: Scope
) -> Value:
    last = start + sum((n - 1) * stride for n, stride in zip(sizes, strides))
    for inside in (Condition.at_most(0, start), Condition.at_most(last + 1, size)):
        if (inside := inside | Condition.equal(product(sizes), 0)).decide() is False:
            raise UnsupportedError(
                "it reaches outside the tensor that it is given. Pass the whole."
            )
        check(scope, inside, "it reaches outside its tensor")
    steps = (
        positions(n, len(sizes) - 1 - at) * stride
        for at, (n, stride) in enumerate(zip(sizes, strides))
    )
    return total([number(start), *steps]).value


@converts("as_strided", sees="narrow")
def as_strided(
    x: Value,
    sizes: Sequence[Dim],
    strides: Sequence[Dim],
    offset: Dim | None,
    *,
    node: Any,
    importer: "Importer",
) -> Value:
    """It sees the memory as PyTorch would have laid it out."""
    whole, order, start = _storage(node.args[0], importer)
    offset = (
        importer.sizes.of(node.args[0].meta["val"].storage_offset()) if offset is None else offset
    )
    if offset is None or not isinstance(whole, Value) or whole.dtype != x.dtype:
        raise UnsupportedError("it reads a view of another type. Call .clone() on that first.")
    memory = ops.reshape(ops.transpose(whole, order), [whole.type.size])
    return ops.gather(
        memory, [_places(sizes, strides, offset - start, whole.type.size, importer.scope)]
    )


@converts("as_strided_scatter", sees="narrow")
def as_strided_scatter(
    x: Value,
    part: Value,
    sizes: Sequence[Dim],
    strides: Sequence[Dim],
    offset: Dim | None,
    *,
    node: Any,
    importer: "Importer",
) -> Value:
    example = node.args[0].meta["val"]
    order, start = order_in_memory(example), importer.sizes.of(example.storage_offset())
    if order is None or start != 0:
        raise UnsupportedError("it writes to a tensor with gaps. Call .clone() on that first.")
    turned, places = (
        ops.transpose(x, order),
        _places(sizes, strides, 0 if offset is None else offset, x.type.size, importer.scope),
    )
    memory = ops.scatter(ops.reshape(turned, [x.type.size]), [places], part)
    return ops.transpose(ops.reshape(memory, turned.shape), map(order.index, range(x.rank)))
