"""Boxes: pooling over them, and choosing among them."""

from collections.abc import Sequence

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, INT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import one_number, with_shape
from tensorkiln.frontends.formula import Term, call, joined, number, positions, taken, where
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.sampling import sampled, taps
from tensorkiln.graph import Value, apply
from tensorkiln.symbolic import Condition, Dim, clamp, product


def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    scope: Scope,
) -> Value:
    """All boxes get as many taps as the largest needs, and leave out those that they do not."""
    shift = {"half_pixel": 0.5, "output_half_pixel": 0}.get(coordinate_transformation_mode)
    require(shift is not None and mode in ("avg", "max"), "its mode is unknown")
    require(min(output_height, output_width) > 0, "its output is empty")
    x, boxes = with_shape(x, [None] * 4, "the data"), with_shape(boxes, (None, 4), "the boxes")
    corners = Term(boxes).reshape(count := boxes.shape[0], 1, 1, 4) * spatial_scale - (shift or 0)
    by_axis, samples = [], number(1, x.dtype)
    for axis, (bins, size) in enumerate(zip((output_height, output_width), x.shape[2:])):
        start, end = (corners.part(-1, at - axis).reshape(count, 1, 1) for at in (1, 3))
        step = (end - start if shift else call("max", end - start, 1)) / bins
        grid = number(sampling_ratio, x.dtype) if sampling_ratio > 0 else call("ceil", step)
        within = positions(_largest(grid, scope), 3, x.dtype)
        at = start + positions(bins, 1 - axis, x.dtype) * step + (within + 0.5) * step / grid
        places, weights = taps(at.clamp(0, size - 1))
        weights = where((at >= -1) & (at <= size), weights, 0)
        places = where(within < grid, where(weights.equals(0), 0, places), -1)
        both = (product(places.shape[:2]), *places.shape[2:])
        by_axis.append((places.reshape(*both), weights.reshape(*both)))
        samples *= call("max", grid, 0)
    image = Term(with_shape(images, [count], "the batch indices")).reshape(count, 1, 1)
    pooled = sampled(ops.move_axis(x, 1, -1), image, by_axis, "add" if mode == "avg" else "max")
    samples = samples.reshape(*samples.shape, 1)
    pooled = pooled / call("max", samples, 1) if mode == "avg" else where(samples > 0, pooled, 0)
    return ops.move_axis(pooled.value, -1, 1)


def _largest(counts: Term, scope: Scope) -> Dim:
    most = counts.to(INT64).reduce("max", *range(len(counts.shape)))
    return scope.sizes(call("max", most, 1).value, "the samples", low=1)[0]


def max_roi_pool(
    x: Value, boxes: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0, scope: Scope
) -> Value:
    require(len(pooled_shape) == 2 and min(pooled_shape) > 0, f"pooled_shape is {pooled_shape}")
    x, boxes = with_shape(x, [None] * 4, "the data"), with_shape(boxes, (None, 5), "the boxes")
    given = Term(boxes).reshape(count := boxes.shape[0], 1, 1, 1, 5)
    scaled = given * spatial_scale
    corners = call("floor", call("abs", scaled) + 0.5) * call("sign", scaled)
    places, is_used = [given.part(-1, 0)], number(True, BOOL)
    for axis, (bins, size) in enumerate(zip(pooled_shape, x.shape[2:])):
        start, which = corners.part(-1, 2 - axis), positions(bins, 3 - axis, x.dtype)
        step = call("max", corners.part(-1, 4 - axis) - start + 1, 1) / bins
        first = (call("floor", which * step) + start).clamp(0, size)
        end = (call("ceil", (which + 1) * step) + start).clamp(0, size)
        at = first + positions(_largest(end - first, scope), 1 - axis, x.dtype)
        places.append(call("min", at, size - 1))
        is_used &= at < end
    is_used = is_used.reshape(*is_used.shape, 1)
    peaks = where(is_used, taken(ops.move_axis(x, 1, -1), places), -np.inf).reduce("max", 3, 4)
    pooled = where(is_used.reduce("max", 3, 4), peaks, 0)
    return ops.move_axis(pooled.reshape(count, *pooled_shape, x.shape[1]).value, -1, 1)


def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: int = 0,
    scope: Scope,
) -> Value:
    batch, classes, count = with_shape(scores, [None] * 3, "the scores").shape
    limit = 0 if most is None else scope.offsets(one_number(most, "the limit"), "the limit")[0]
    if (kept := clamp(limit, 0, count)) == 0:
        return ops.full((0, 3), 0, INT64)
    scores = ops.assume(scores, Condition.at_most(count, 2**31 - 1), "there are too many boxes")
    edges = _edges(Term(with_shape(boxes, (batch, count, 4), "the boxes")), center_point_box)
    allowed = Term(one_number(overlap, "iou_threshold")) if overlap else number(0)
    floor = threshold and one_number(threshold, "score_threshold")
    flags = Term(scores) > floor if floor else Term(scores).equals(scores)
    given = flags.value, ops.ranks(scores, descending=True), allowed.to(boxes.dtype).value
    chosen = Term(apply(ops.Suppress(kept), *given, *edges)).reshape(batch * classes * kept)
    at = Term(scope.true_positions((chosen >= 0).value))
    group = at / call("max", number(kept), 1)
    columns = (group / classes, group % classes, taken(chosen.value, [at]).to(INT64))
    return joined([each.reshape(*at.shape, 1) for each in columns], 1).value


def _edges(boxes: Term, is_centred: int) -> list[Value]:
    """The low ends along both axes, then the high ones, as [batch, boxes]."""
    a, b = boxes.part(2, 0, 2), boxes.part(2, 2, 2)
    ends = (a - b * 0.5, a + b * 0.5) if is_centred else (call("min", a, b), call("max", a, b))
    return [end.part(2, axis).reshape(*boxes.shape[:2]).value for end in ends for axis in (0, 1)]
