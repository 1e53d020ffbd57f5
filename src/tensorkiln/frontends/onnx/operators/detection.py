"""Boxes: pooling over them, and choosing among them."""

from functools import partial

from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.detection import max_roi_pool, non_max_suppression, roi_align

converts("RoiAlign", since=16)(roi_align)
converts("RoiAlign")(partial(roi_align, coordinate_transformation_mode="output_half_pixel"))
converts("MaxRoiPool")(max_roi_pool)
converts("NonMaxSuppression")(non_max_suppression)
