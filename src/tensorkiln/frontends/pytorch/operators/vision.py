"""The operators of torchvision's detectors."""

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.frontends.formula import Term
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared import detection, sampling
from tensorkiln.graph import Value


@converts("torchvision.nms")
def suppress(boxes: Value, scores: Value, overlap: float, *, scope: Scope) -> Term:
    count = boxes.shape[0]
    given = ops.reshape(boxes, (1, count, 4)), ops.reshape(scores, (1, 1, count)), ops.size(count)
    chosen = detection.non_max_suppression(*given, ops.constant(overlap, boxes.dtype), scope=scope)
    return Term(chosen).part(1, 2).reshape(chosen.shape[0])


@converts("torchvision.roi_align")
def align(
    x: Value,
    boxes: Value,
    scale: float,
    height: int,
    width: int,
    samples: int,
    is_aligned: bool,
    *,
    scope: Scope,
) -> Value:
    return detection.roi_align(
        x,
        Term(boxes).part(1, 1, 4).value,
        Term(boxes).part(1, 0).reshape(boxes.shape[0]).to(INT64).value,
        coordinate_transformation_mode="half_pixel" if is_aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=samples,
        spatial_scale=scale,
        scope=scope,
    )


@converts("torchvision.roi_pool")
def pool(x: Value, boxes: Value, scale: float, *shape: int, scope: Scope) -> list[Value]:
    return [detection.max_roi_pool(x, boxes, pooled_shape=shape, spatial_scale=scale, scope=scope)]


@converts("torchvision.deform_conv2d")
def deform(
    x: Value, weight: Value, offsets: Value, mask: Value, bias: Value, *numbers: int
) -> Value:
    *window, groups, offset_groups, uses_mask = numbers
    return sampling.deform_conv(
        *(x, weight, offsets, bias, mask if uses_mask else None),
        strides=window[:2],
        pads=window[2:4] * 2,
        dilations=window[4:],
        group=groups,
        offset_group=offset_groups,
    )
