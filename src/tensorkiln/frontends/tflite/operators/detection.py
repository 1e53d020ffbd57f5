"""Choosing among boxes. The results have fixed sizes, and zeros where nothing was found."""

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT32
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import known_number, one_number, with_shape
from tensorkiln.frontends.formula import Term, call, joined, number, taken, where
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.selection import top
from tensorkiln.frontends.tflite.quantisation import Tensor
from tensorkiln.frontends.tflite.registry import computes, converts
from tensorkiln.graph import Value, apply
from tensorkiln.symbolic import Dim, minimum


def _kept(low: Term, high: Term, scores: Term, flags: Term, allowed: Term, most: Dim) -> Term:
    """For corners [boxes, 2] and scores [classes, boxes], the boxes of each class, and then -1s."""
    edges = [
        end.part(1, axis).reshape(1, end.shape[0]).value for end in (low, high) for axis in (0, 1)
    ]
    ranks = Term(ops.ranks(scores.value, descending=True))
    given = (each.reshape(1, *scores.shape).value for each in (flags, ranks))
    chosen = apply(ops.Suppress(most), *given, allowed.value, *edges)
    return Term(chosen).reshape(scores.shape[0], most)


@computes("NON_MAX_SUPPRESSION_V4")
def suppression(
    boxes: Value, scores: Value, most: Value, overlap: Value, threshold: Value, *, scope: Scope
) -> tuple[Value, Value]:
    indices, _, count = scored_suppression(boxes, scores, most, overlap, threshold, scope=scope)
    return indices, count


@computes("NON_MAX_SUPPRESSION_V5")
def scored_suppression(
    boxes: Value,
    scores: Value,
    most: Value,
    overlap: Value,
    threshold: Value,
    sigma: Value | None = None,
    *,
    scope: Scope,
) -> tuple[Value, Value, Value]:
    """An overlap that only reaches the limit suppresses too."""
    if sigma and known_number(sigma, "sigma") != 0:
        raise UnsupportedError("soft suppression is not supported. Export it with a sigma of 0.")
    (count,) = with_shape(scores, [None], "the scores").shape
    corners, row = Term(with_shape(boxes, (count, 4), "the boxes")), Term(scores).reshape(1, count)
    ends = (call(end, corners.part(1, 0, 2), corners.part(1, 2, 2)) for end in ("min", "max"))
    limit = Term(one_number(overlap, "the overlap"))
    allowed = where(limit > 0, call("from_bits", call("to_bits", limit) - 1), -1)
    (size,) = scope.sizes(one_number(most, "the limit"), "the limit")
    flags = row > one_number(threshold, "the threshold")
    chosen = _kept(next(ends), next(ends), row, flags, allowed, size).reshape(size)
    indices, is_found = call("max", chosen, 0), chosen >= 0
    padded = ops.pad(scores, 0, 0, 1, ops.constant(0, scores.dtype))
    found = where(is_found, taken(padded, [indices]), 0)
    return indices.value, found.value, is_found.to(INT32).reduce("add", 0).reshape().value


@converts("'TFLite_Detection_PostProcess' (custom)")
def detections(
    offsets: Tensor,
    predictions: Tensor,
    anchors: Tensor,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    use_regular_nms: bool = False,
    detections_per_class: int = 100,
    _output_quantized: bool = False,
    _support_output_type_float_in_quantized_op: bool = False,
) -> list[Value]:
    """Gives boxes, classes, scores and their number."""
    count, _ = with_shape(anchors.value, (None, 4), "the anchors").shape
    given = Term(with_shape(predictions.real(), (1, count, None), "the scores"))
    counts = (max_detections, max_classes_per_detection, num_classes, detections_per_class)
    require(min(counts) > 0 and count != 0, "it needs boxes, classes and room for detections")
    require(given.shape[2] - num_classes in (0, 1), f"the scores are not of {num_classes} classes")
    scores = given.part(2, given.shape[2] - num_classes, num_classes).reshape(count, num_classes)
    encoded = Term(with_shape(offsets.real(), (1, count, None), "the boxes")).part(2, 0, 4)
    scales = ops.constant(np.array([y_scale, x_scale, h_scale, w_scale], FLOAT32))
    low, high = _corners(encoded.reshape(count, 4) / scales, Term(anchors.real()))

    def kept(by_class: Term, most: Dim) -> Term:
        flags, allowed = by_class >= nms_score_threshold, number(nms_iou_threshold, FLOAT32)
        return _kept(low, high, by_class, flags, allowed, most)

    if use_regular_nms:
        by_class = Term(ops.transpose(scores.value, [1, 0]))
        boxes, classes = _best_of_all(kept(by_class, detections_per_class), scores, max_detections)
        found = (boxes >= 0).to(FLOAT32).reduce("add", 0)
    else:
        chosen = kept(scores.reduce("max", 1).reshape(1, count), max_detections)
        boxes, classes = _with_best_classes(chosen, scores, max_classes_per_detection)
        found = (chosen >= 0).to(FLOAT32).reduce("add", 1)
    room, inside = max_detections * max_classes_per_detection, call("max", boxes, 0)
    is_found = (boxes >= 0).reshape(*boxes.shape, 1)
    columns = (
        taken(joined([low, high], 1).value, [inside]),
        classes,
        taken(scores.value, [inside, classes]),
    )
    rows = (
        where(is_found, x.to(FLOAT32).reshape(*boxes.shape, n), 0)
        for x, n in zip(columns, (4, 1, 1))
    )
    padded = (ops.pad(x.value, 0, 0, room - boxes.shape[0], ops.constant(0, FLOAT32)) for x in rows)
    shapes = ((1, room, 4), (1, room), (1, room))
    return [*map(ops.reshape, padded, shapes), found.reshape(1).value]


def _corners(offsets: Term, anchors: Term) -> tuple[Term, Term]:
    """Both are centres and then sizes."""
    sizes = anchors.part(1, 2, 2)
    centres = offsets.part(1, 0, 2) * sizes + anchors.part(1, 0, 2)
    halves = call("exp", offsets.part(1, 2, 2)) * 0.5 * sizes
    return centres - halves, centres + halves


def _best_of_all(chosen: Term, scores: Term, most: int) -> tuple[Term, Term]:
    """From the boxes that each class has kept, to the best of them and their classes."""
    classes, each = chosen.shape
    own = taken(scores.value, [call("max", chosen, 0), Term(ops.iota([classes, each], 0))])
    listed = where(chosen >= 0, own, -np.inf).reshape(classes * each)
    order = Term(top(listed.value, minimum(most, classes * each), 0, True)[1])
    return taken(chosen.reshape(classes * each).value, [order]), order / each


def _with_best_classes(chosen: Term, scores: Term, most: int) -> tuple[Term, Term]:
    """Each box has `most` places, one for each of its best classes."""
    (_, count), ranked = chosen.shape, minimum(most, scores.shape[1])
    own = taken(scores.value, [call("max", chosen, 0).reshape(count)])
    classes = top(own.value, ranked, 1, True)[1]
    boxes = chosen.reshape(count, 1).spread((count, ranked))
    a, b = (
        Term(ops.pad(x, 1, 0, most - ranked, ops.constant(fill, x.dtype))).reshape(count * most)
        for x, fill in ((boxes, -1), (classes, 0))
    )
    return a, b
