"""Identities of padding, convolutions and pools."""

from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base.scalars import identity_of
from tensorkiln.graph import Value, apply, rule
from tensorkiln.ops import Conv, IntegerConv, Pad, Pool
from tensorkiln.symbolic import provably_le


@rule(Pad)
def pad_that_only_cuts_is_slice(value: Value) -> Value | None:
    match value:
        case Value(Pad(axis, before, size), [x, _]):
            if provably_le(before, 0) and provably_le(size - before, x.shape[axis]):
                return ops.slice_axis(x, axis, -before, size)
    return None


@rule(Conv, IntegerConv, Pool)
def absorb_padding(value: Value) -> Value | None:
    """Only where the fill is what the window's own padding amounts to: zeros are data to `max`."""
    match value:
        case Value(
            Conv() | IntegerConv() | Pool() as op,
            [Value(Pad(axis, before, size), [x, fill]), *others],
        ):
            neutral = (
                identity_of(op.combine, x.dtype) if isinstance(op, Pool) else getattr(op, "zero", 0)
            )
            only_adds = provably_le(0, before) and provably_le(before + x.shape[axis], size)
            if 0 < axis < x.rank - 1 and only_adds and ops.literal(fill) == neutral:
                axes = list(op.axes)
                axes[axis - 1] = replace(axes[axis - 1], before=axes[axis - 1].before + before)
                return apply(replace(op, axes=tuple(axes)), x, *others)
    return None


@rule(Pool, exact=False)
def pool_of_everything_is_reduction(value: Value) -> Value | None:
    """Sums in another order."""
    match value:
        case Value(Pool(axes, combine), [x]):
            if all(each == ops.Sliding(n, 1, each.stride) for each, n in zip(axes, x.shape[1:])):
                return ops.reduce(combine, x, range(1, x.rank - 1))
    return None


RULES = (
    pad_that_only_cuts_is_slice,
    absorb_padding,
    pool_of_everything_is_reduction,
)
