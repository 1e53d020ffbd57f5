"""`interpolate` and `grid_sample`. Positions are computed in float32, as PyTorch does."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorkiln import ops
from tensorkiln.base.dtypes import (
    FLOAT32,
    FLOAT64,
    is_float,
)
from tensorkiln.frontends.conventions import refuse
from tensorkiln.frontends.formula import Term, call, number, positions, where
from tensorkiln.frontends.pytorch.numbers import as_size, check
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared import interpolation
from tensorkiln.frontends.shared.sampling import grid_sample
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, minimum

_CUBIC, _CUBIC_WHEN_SMOOTHING = -0.75, -0.5
_FINEST_EXACT_SCALE = 2**10


def _sizes(
    x: Value, given: Sequence[Dim] | None, factors: Sequence[float | None], scope: Scope
) -> Sequence[Dim]:
    def times(size: Dim, factor: Any) -> Dim:
        above, below = float(factor).as_integer_ratio()
        if below <= _FINEST_EXACT_SCALE:
            return size * above // below
        return as_size(scope, (number(size, FLOAT64) * factor).value, low=0)

    return given or list(map(times, x.shape[2:], factors))


def _axes(
    x: Value, sizes: Sequence[Dim] | None, factors: tuple[Any, ...], scope: Scope
) -> list[tuple[int, Dim, Term]]:
    """Each with its new size, and the distance of two results. Factors may come as one list."""
    given = (
        (factors[0] if isinstance(factors[0], list) else factors)
        if any(factors)
        else [None] * (x.rank - 2)
    )
    exact, found = FLOAT64 if x.dtype == FLOAT64 else FLOAT32, []
    for axis, (size, factor) in enumerate(zip(_sizes(x, sizes, given, scope), given), 2):
        check(scope, Condition.at_most(1, minimum(size, x.shape[axis])), "a size is not positive")
        step = (
            number(1 / factor, exact)
            if factor
            else number(x.shape[axis], exact) / number(size, exact)
        )
        found.append((axis, size, step))
    return found


def _nearest(
    shift: float, x: Value, sizes: Sequence[Dim] | None, *factors: Any, scope: Scope
) -> Value:
    for axis, size, step in _axes(x, sizes, factors, scope):
        length, (known,) = x.shape[axis], scope.settle(step.value)
        times = 1 if size == length else size // length
        is_even = not ops.is_known(known) or (
            isinstance(times, int)
            and times
            and math.isclose(ops.literal(known) or 0, 1 / times, rel_tol=1e-7)
        )
        if (
            isinstance(times, int)
            and times * length == size
            and (is_even or (times <= 2 and not shift and x.rank != 4))
        ):
            x = ops.stretch(x, axis, times)
        else:
            at = (positions(size, 0, step.value.dtype) + shift) * step
            x = interpolation.take_nearest(x, axis, at.value)
    return x


def _smooth(
    cubic: float | None,
    smooths: bool,
    x: Value,
    sizes: Sequence[Dim] | None,
    aligns_corners: bool,
    *factors: Any,
    scope: Scope,
) -> Value:
    refuse(**{"interpolating whole numbers": not is_float(x.dtype)})
    for axis, size, step in reversed(_axes(x, sizes, factors, scope)):
        length, numbers = x.shape[axis], positions(size, 0, x.dtype)
        if size == length and cubic is None and not smooths:
            continue
        if aligns_corners:
            step = where(
                number(size) > 1, number(length - 1, x.dtype) / number(size - 1, x.dtype), 0
            )
        at = numbers * step if aligns_corners and not smooths else (numbers + 0.5) * step - 0.5
        if smooths:
            scale = call("div", 1, step.to(FLOAT64))
            x = interpolation.filtered(x, axis, scale, at.to(FLOAT64).value, cubic, True, scope)
        else:
            at = at if cubic else call("max", at, 0)
            x = interpolation.interpolate(x, axis, at.value, cubic, False)
    return x


for rank in (1, 2, 3):
    converts(f"upsample_nearest{rank}d", sees="narrow")(partial(_nearest, 0))
    converts(f"_upsample_nearest_exact{rank}d", sees="narrow")(partial(_nearest, 0.5))
converts("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")(
    partial(_smooth, None, False)
)
converts("upsample_bicubic2d")(partial(_smooth, _CUBIC, False))
converts("_upsample_bilinear2d_aa")(partial(_smooth, None, True))
converts("_upsample_bicubic2d_aa")(partial(_smooth, _CUBIC_WHEN_SMOOTHING, True))


@converts("grid_sampler_2d grid_sampler_3d")
def sample_grid(x: Value, grid: Value, mode: int, padding: int, aligns_corners: bool) -> Value:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return grid_sample(
        x, grid, align_corners=aligns_corners, mode=modes[mode], padding_mode=paddings[padding]
    )
