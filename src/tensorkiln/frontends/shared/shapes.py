"""Reshaping, repeating, joining and padding."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import (
    conform,
    known_ints,
    known_length,
    one_number,
    with_length,
    wrap_axes,
    wrap_axis,
)
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value, apply
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition, Dim, maximum, minimum, product


def reshape(x: Value, shape: Value, *, allowzero: int = 0, scope: Scope) -> Value:
    """-1 takes what is left. Without `allowzero`, 0 copies the size of the same axis of `x`."""
    known = scope.known_part(shape, "the shape")
    sizes = [size for size in known if size is not None]
    if len(sizes) < len(known):
        found = scope.sizes(_without_special_values(x, shape, allowzero), "the shape")
        sizes = [b if a is None or a in (0, -1) else a for a, b in zip(known, found)]
        fits = Condition.equal(x.type.size, product(sizes))
        return ops.reshape(ops.assume(x, fits, f"the given shape does not fit {x.type}"), sizes)
    problem = f"cannot reshape {list(x.shape)} to {sizes}"
    for axis, size in enumerate(sizes):
        copied = x.shape[axis] if axis < x.rank else None
        if size == 0 and not allowzero and copied is not None:
            sizes[axis] = copied
        elif size not in (-1, copied):
            x = ops.assume(x, _is_plain_size(size, 0 if allowzero else copied), problem)
    if -1 in sizes:
        require(sizes.count(-1) == 1 and 0 not in sizes, problem)
        sizes[sizes.index(-1)] = x.type.size // -product(sizes)
    return ops.reshape(ops.assume(x, Condition.equal(x.type.size, product(sizes)), problem), sizes)


def _without_special_values(x: Value, shape: Value, allowzero: int) -> Value:
    shape = ops.reshape(ops.cast(shape, INT64), [count := known_length(shape, "the shape")])
    if not allowzero:
        copied = ops.dims((*x.shape, *[0] * count)[:count])
        shape = compute("select", compute("equal", shape, 0), copied, shape)
    others = compute("max", compute("neg", ops.reduce("mul", shape, [0])), 1)
    rest = ops.broadcast(compute("div", x.type.size, others), shape.shape)
    return compute("select", compute("equal", shape, -1), rest, shape)


def _is_plain_size(size: Dim, meaning_of_zero: Dim | None) -> Condition:
    """That a size which is only known later will not turn out to be one of the special values."""
    if meaning_of_zero == 0:
        return Condition.at_most(0, size)
    positive = Condition.at_most(1, size)
    return (
        positive if meaning_of_zero is None else positive | Condition.equal(size, meaning_of_zero)
    )


def unsqueeze(x: Value, axes: Value) -> Value:
    return unsqueeze_by_attribute(x, axes=known_ints(axes, "the axes"))


def unsqueeze_by_attribute(x: Value, *, axes: Sequence[int]) -> Value:
    shape = list(x.shape)
    for axis in sorted(wrap_axes(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return ops.reshape(x, shape)


def tile(x: Value, repeats: Value, *, scope: Scope) -> Value:
    counts = scope.sizes(with_length(repeats, x.rank, "the repeats"), "the repeats")
    for count in counts:
        x = ops.assume(x, Condition.at_most(0, count), f"repeats {counts} are negative")
    spaced = ops.reshape(x, (part for size in x.shape for part in (1, size)))
    repeated = ops.broadcast(spaced, (part for pair in zip(counts, x.shape) for part in pair))
    return ops.reshape(repeated, map(product, zip(counts, x.shape)))


def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(x.rank == 4 and blocksize > 0, f"cannot make blocks of {blocksize} from {x.type}")
    require(mode in ("DCR", "CRD"), f"there is no mode {mode!r}")
    (batch, channels, height, width), n = x.shape, blocksize
    depth = channels // (n * n)
    x = conform(x, 1, depth * n * n, f"blocks of {n} do not divide the channels of {x.type}")
    if mode == "DCR":
        blocks = ops.transpose(
            ops.reshape(x, (batch, n, n, depth, height, width)), [0, 3, 4, 1, 5, 2]
        )
    else:
        blocks = ops.transpose(
            ops.reshape(x, (batch, depth, n, n, height, width)), [0, 1, 4, 2, 5, 3]
        )
    return ops.reshape(blocks, (batch, depth, height * n, width * n))


def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    problem, n = f"cannot cut {x.type} into blocks of {blocksize}", blocksize
    require(x.rank == 4 and n > 0, problem)
    batch, channels, height, width = *x.shape[:2], x.shape[2] // n, x.shape[3] // n
    x = conform(conform(x, 2, height * n, problem), 3, width * n, problem)
    require(mode in ("DCR", "CRD"), f"there is no mode {mode!r}")
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    blocks = ops.transpose(ops.reshape(x, (batch, channels, height, n, width, n)), order)
    return ops.reshape(blocks, (batch, channels * n * n, height, width))


def concat(first: Value, *others: Value, axis: int) -> Value:
    axis = wrap_axis(axis, first.rank)
    parts = [first]
    for part in others:
        problem = f"cannot join {list(first.shape)} and {list(part.shape)} along axis {axis}"
        require(part.rank == first.rank, problem)
        for other_axis, size in enumerate(first.shape):
            part = part if other_axis == axis else conform(part, other_axis, size, problem)
        parts.append(part)
    return ops.concat(parts, axis)


def pad(
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    scope: Scope,
) -> Value:
    chosen = range(x.rank) if axes is None else wrap_axes(known_ints(axes, "the axes"), x.rank)
    fill = ops.constant(0, x.dtype) if fill is None else one_number(fill, "the constant value")
    pads = with_length(pads, 2 * len(chosen), "the pads")
    return _pad(x, scope.offsets(pads, "the pads"), chosen, mode, fill)


def pad_by_attributes(
    x: Value, *, pads: Sequence[int], mode: str = "constant", value: float = 0
) -> Value:
    return _pad(x, pads, range(x.rank), mode, ops.constant(value, x.dtype))


def _pad(x: Value, pads: Sequence[Dim], axes: Sequence[int], mode: str, fill: Value) -> Value:
    require(mode in ("constant", "edge", "reflect", "wrap"), f"there is no mode {mode!r}")
    require(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        size = x.shape[axis] + before + after
        x = ops.assume(x, Condition.at_most(0, size), f"the pads cut more than axis {axis} has")
        if mode == "constant":
            x = ops.pad(x, axis, before, after, fill)
        elif (before, after) != (0, 0):
            kept = x.shape[axis] + minimum(before, 0) + minimum(after, 0)
            has_elements = Condition.at_most(1, kept) | Condition.equal(size, 0)
            x = ops.assume(x, has_elements, f"axis {axis} has no elements to pad with")
            x = ops.slice_axis(x, axis, maximum(-before, 0), maximum(kept, 0))
            x = apply(ops.Extend(axis, maximum(before, 0), size, mode), x)
    return x
