"""Boxes: pooling over them, and choosing among them."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, INT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import one_number, with_shape
from tensorkiln.frontends.formula import Term, call, joined, number, positions, taken, total, where
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.sampling import taps, weighted
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, clamp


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
    """Samples are [boxes, height, width, down, across]. All boxes get the most that one needs."""
    shift = {"half_pixel": 0.5, "output_half_pixel": 0}.get(coordinate_transformation_mode)
    require(shift is not None and mode in ("avg", "max"), "its mode is unknown")
    require(min(output_height, output_width) > 0, "its output is empty")
    x, boxes = with_shape(x, [None] * 4, "the data"), with_shape(boxes, (None, 4), "the boxes")
    corners = Term(boxes).reshape(count := boxes.shape[0], 1, 1, 1, 4) * spatial_scale - (
        shift or 0
    )
    by_axis, is_used, samples = [], number(True, BOOL), number(1, x.dtype)
    for axis, (bins, size) in enumerate(zip((output_height, output_width), x.shape[2:])):
        start = corners.part(-1, 1 - axis)
        length = corners.part(-1, 3 - axis) - start
        step = (length if shift else call("max", length, 1)) / bins
        grid = number(sampling_ratio, x.dtype) if sampling_ratio > 0 else call("ceil", step)
        within = positions(_largest(grid, scope), 1 - axis, x.dtype)
        at = start + positions(bins, 3 - axis, x.dtype) * step + (within + 0.5) * step / grid
        is_inside = (at >= -1) & (at <= size)
        by_axis.append(
            [(place, where(is_inside, weight, 0)) for place, weight in taps(at.clamp(0, size - 1))]
        )
        is_used, samples = is_used & (within < grid), samples * call("max", grid, 0)
    image = Term(with_shape(images, [count], "the batch indices")).reshape(count, 1, 1, 1, 1)
    terms = list(weighted(ops.move_axis(x, 1, -1), [image], by_axis))
    is_used, samples = (each.reshape(*each.shape, 1) for each in (is_used, samples))
    if mode == "avg":
        pooled = where(is_used, total(terms), 0).reduce("add", 3, 4) / call("max", samples, 1)
    else:
        peaks = where(is_used, reduce(partial(call, "max"), terms), -np.inf).reduce("max", 3, 4)
        pooled = where(samples > 0, peaks, 0)
    return ops.move_axis(
        pooled.reshape(count, output_height, output_width, x.shape[1]).value, -1, 1
    )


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
    """Each trip takes the best box that is left for every image and class, and drops its rivals."""
    batch, classes, count = with_shape(scores, [None] * 3, "the scores").shape
    limit = 0 if most is None else scope.offsets(one_number(most, "the limit"), "the limit")[0]
    if (trips := clamp(limit, 0, count)) == 0:
        return ops.full((0, 3), 0, INT64)
    edges = scope.settle(
        *_edges(Term(with_shape(boxes, (batch, count, 4), "the boxes")), center_point_box)
    )
    allowed = one_number(overlap, "iou_threshold") if overlap else 0

    def choose(_: Scope, __: Dim, state: Sequence[Value]) -> list[Value]:
        left = Term(state[1])
        peak = where(left, scores, -np.inf).reduce("max", 2)
        best = Term(ops.arg_reduce("max", (left & peak.equals(scores)).to(INT64).value, 2))
        rest = left & ~positions(count).equals(best) & ~(_overlaps(edges, best) > allowed)
        return [_any(rest), rest.value, where(left.reduce("max", 2), best, -1).value]

    left = (
        Term(scores) > one_number(threshold, "score_threshold")
        if threshold
        else Term(scores).equals(scores)
    )
    chosen = scope.loop(trips, [_any(left), left.value], choose, exits_early=True)[2]
    ordered = Term(ops.move_axis(chosen, 0, -1)).reshape(batch * classes * chosen.shape[0])
    at = Term(scope.true_positions((ordered >= 0).value))
    group = at / call("max", number(chosen.shape[0]), 1)
    columns = (group / classes, group % classes, taken(ordered.value, [at]))
    return joined([each.reshape(*at.shape, 1) for each in columns], 1).value


def _any(flags: Term) -> Value:
    return flags.reduce("max", 0, 1, 2).reshape().value


def _edges(boxes: Term, is_centred: int) -> list[Value]:
    """The low ends along both axes, then the high ones, as [batch, boxes]."""
    a, b = boxes.part(2, 0, 2), boxes.part(2, 2, 2)
    ends = (a - b * 0.5, a + b * 0.5) if is_centred else (call("min", a, b), call("max", a, b))
    return [end.part(2, axis).reshape(*boxes.shape[:2]).value for end in ends for axis in (0, 1)]


def _overlaps(edges: Sequence[Value], best: Term) -> Term:
    """Intersection over union."""
    batch, count = edges[0].shape
    all_boxes = [Term(edge).reshape(batch, 1, count) for edge in edges]
    one = [taken(edge, [positions(batch, 2), best]) for edge in edges]
    shared = [call(end, a, b) for end, a, b in zip(("max", "max", "min", "min"), all_boxes, one)]
    first, second, both = (
        call("max", x[2] - x[0], 0) * call("max", x[3] - x[1], 0) for x in (all_boxes, one, shared)
    )
    return where(both > 0, both / (first + second - both), 0)
