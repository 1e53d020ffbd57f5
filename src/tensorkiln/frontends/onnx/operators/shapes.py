"""Reshaping, reordering, repeating and joining."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.errors import require
from tensorkiln.frontends.causes import Undecided
from tensorkiln.frontends.conventions import (
    broadcast_to,
    common_shape,
    conform,
    known_ints,
    wrap_axes,
)
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import RANK_CHANGES, Scope
from tensorkiln.frontends.shared.shapes import (
    concat,
    depth_to_space,
    pad,
    pad_by_attributes,
    reshape,
    space_to_depth,
    tile,
    unsqueeze,
    unsqueeze_by_attribute,
)
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, product

converts("Reshape")(reshape)
converts("Unsqueeze", since=13)(unsqueeze)
converts("Unsqueeze")(unsqueeze_by_attribute)
converts("Tile")(tile)
converts("DepthToSpace")(depth_to_space)
converts("SpaceToDepth")(space_to_depth)
converts("Concat")(concat)
converts("Pad", since=11)(pad)
converts("Pad")(pad_by_attributes)


@converts("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    require(abs(axis) <= x.rank, f"axis {axis} does not exist at rank {x.rank}")
    return ops.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@converts("Squeeze", since=13)
def squeeze(x: Value, axes: Value | None = None, *, scope: Scope) -> Value:
    chosen = () if axes is None else known_ints(axes, "the axes")
    return squeeze_by_attribute(x, axes=chosen, scope=scope)


@converts("Squeeze")
def squeeze_by_attribute(x: Value, *, axes: Sequence[int] = (), scope: Scope) -> Value:
    """Without axes, one whose size is not known stays, and a run in which it is 1 is refused."""
    for size in () if axes else x.shape:
        if Condition.equal(size, 1).decide() is None:
            x = _never_one(x, size, scope)
    dropped = wrap_axes(axes, x.rank) or [axis for axis in range(x.rank) if x.shape[axis] == 1]
    for axis in dropped:
        x = conform(x, axis, 1, f"axis {axis} of {list(x.shape)} is not 1")
    return ops.reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))


def _never_one(x: Value, size: Dim, scope: Scope) -> Value:
    roots = scope.lineage.roots(size)
    if roots.worth_freezing:
        raise Undecided("its rank", size)
    by_dims = f"an axis of {list(x.shape)} is 1, which changes the rank. {roots.advice()}"
    problem = RANK_CHANGES if roots.inputs or roots.varies else by_dims.removesuffix(".")
    return ops.assume(x, Condition.at_most(2, size) | Condition.equal(size, 0), problem)


@converts("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return ops.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@converts("Expand")
def expand(x: Value, shape: Value, *, scope: Scope) -> Value:
    sizes = tuple(scope.sizes(shape, "the shape"))
    result = common_shape(x.shape, sizes)
    problem = f"cannot expand {list(x.shape)} to {list(sizes)}"
    for size, final in zip(reversed(sizes), reversed(result)):
        x = ops.assume(x, Condition.at_most(0, size), problem)
        x = ops.assume(x, Condition.equal(size, final) | Condition.equal(size, 1), problem)
    return broadcast_to(x, result)
