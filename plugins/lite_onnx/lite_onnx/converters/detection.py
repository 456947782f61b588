"""Operators on boxes."""

from typing import Literal

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_onnx.converters.common import scalar
from lite_onnx.converters.registry import converts
from lite_onnx.ops import NonMaxSuppressionParam


@converts("NonMaxSuppression")
def non_max_suppression(
    b: GraphBuilder,
    boxes: Value,
    scores: Value,
    max_boxes: Value | None,
    iou_threshold: Value | None,
    score_threshold: Value | None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Value:
    if center_point_box:
        centres, sides = b.split(boxes, -1, [2, 2])
        halves = b.mul(sides, 0.5)
        boxes = b.concat([b.sub(centres, halves), b.add(centres, halves)], -1)
    given = ((max_boxes, 0, np.int64), (iou_threshold, 0, np.float32), (score_threshold, -np.inf, np.float32))
    settings = (scalar(b, value or b.constant(default), dtype) for value, default, dtype in given)
    return b.apply(NonMaxSuppressionParam(), boxes, scores, *settings)


@converts("RoiAlign")
def roi_align(
    b: GraphBuilder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    aligned = coordinate_transformation_mode == "half_pixel"
    param = ops.RoiAlignParam(output_height, output_width, spatial_scale, sampling_ratio, aligned, mode)
    return b.apply(param, x, boxes, images)
