"""Operators on boxes."""

from typing import Literal

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim, equal, less, maximum, minimum, same
from lite_core.toolkit.boxes import is_counted, least_score_above, true_positions
from lite_core.toolkit.formulas import flat
from lite_onnx.converters.common import one_size, scalar
from lite_onnx.converters.registry import converts

_MORE_THAN_ANY = 2**31 - 1
_LONGEST_SEARCHED = 1024  # a search of the padding needs no count on the host, but takes time for each slot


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
    b.require(boxes.rank == scores.rank == 3, "boxes {} and scores {} do not agree", boxes.shape, scores.shape)
    b.require(equal(boxes.shape[2], 4), "{} is not the shape of boxes, which have 4 numbers", boxes.shape)
    first, second = b.split(b.unsqueeze(boxes, [1]), -1, [2, 2])
    if center_point_box:
        halves = b.mul(second, 0.5)
        corners = [b.sub(first, halves), b.add(first, halves)]
    else:
        corners = [b.binary(op, first, second) for op in ("elementwise_min", "elementwise_max")]
    least_score = -np.inf
    if score_threshold is not None and score_threshold.scalar is not None:
        least_score = least_score_above(score_threshold.scalar, scores.dtype)
    elif score_threshold is not None:
        scores = b.where(b.binary("greater_than", scores, scalar(b, score_threshold, scores.dtype)), scores, np.nan)
    count = scores.shape[2]
    most = 0 if max_boxes is None else maximum(one_size(b, max_boxes, "max_output_boxes_per_class"), 0)
    bound = count if isinstance(most, int) and most >= _MORE_THAN_ANY else minimum(most, count)
    param = ops.GreedyNmsParam(bound, candidates=count, least_score=least_score)
    threshold = scalar(b, iou_threshold or b.constant(0), boxes.dtype)
    return _selected_indices(b, *b.apply_all(param, b.concat(corners, -1), scores, threshold))


def _selected_indices(b: GraphBuilder, positions: Value, counts: Value) -> Value:
    """Rows of (image, class, box)."""
    _, classes, bound = positions.shape
    if counts.shape == (1, 1):
        kept = b.read_count(counts, bound)
        return b.concat([b.full((kept, 2), 0, np.int64), b.reshape(b.narrow(positions, 2, 0, kept), (kept, 1))], 1)
    if same(less(_LONGEST_SEARCHED, bound), 0):
        slots = true_positions(b, is_counted(b, positions, counts))
    else:
        slots = _leading_slots(b, flat(b, counts), bound)
    jobs = b.binary("elementwise_floordiv", slots, bound)
    images, labels = (b.binary(op, jobs, classes) for op in ("elementwise_floordiv", "elementwise_mod"))
    return b.stack([images, labels, b.gather(flat(b, positions), slots)], 1)


def _leading_slots(b: GraphBuilder, counts: Value, bound: Dim) -> Value:
    """The flat positions of the first `counts[i]` slots of each row, found without a pass over all the slots."""
    total = b.read_count(b.reduce("sum", counts, [0]), counts.shape[0] * bound)
    ends = b.apply(ops.CumsumParam(0), counts)
    skipped = b.apply(ops.PutAlongAxisParam(0, "add"), b.full([total + 1], 0, np.int64), ends, b.sub(bound, counts))
    return b.add(b.arange(total), b.narrow(b.apply(ops.CumsumParam(0), skipped), 0, 0, total))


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
