"""Non-maximum suppression, and region proposals."""

import numpy as np

from lite_core import ShapeError
from lite_core.graph import GraphBuilder, Value
from lite_paddle import ops as paddle_ops
from lite_paddle.converters.ragged import Ragged, regions_of
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation
from lite_paddle.scope import Binding


def _counts(b: GraphBuilder, offsets: Value) -> Binding:
    return Binding(b.cast(b.sub(b.slice(offsets, 0, 1, None), b.slice(offsets, 0, 0, -1)), np.int32))


@converts("nms", pir="nms(Boxes)", outputs="KeepBoxesIdxs")
def nms(b: GraphBuilder, op: Operation) -> Value:
    return b.apply(paddle_ops.suppression.NmsParam(op.number("iou_threshold threshold", 1)), op.input("Boxes"))


@converts(
    "multiclass_nms multiclass_nms2 multiclass_nms3 matrix_nms locality_aware_nms",
    pir="multiclass_nms3 matrix_nms(BBoxes Scores RoisNum)",
    outputs="Out Index NmsRoisNum RoisNum",
)
def detections(b: GraphBuilder, op: Operation) -> tuple[Binding, ...]:
    boxes, scores = op.input("BBoxes"), op.input("Scores")
    is_local = op.type == "locality_aware_nms"
    shared = (
        op.number("score_threshold"),
        op.integer("nms_top_k"),
        op.integer("keep_top_k"),
        op.integer("background_label", -1 if is_local else 0),
        op.flag("normalized", True),
    )
    if op.type == "matrix_nms":
        sigma = op.number("gaussian_sigma", 2) if op.flag("use_gaussian") else None
        rows, indices, offsets = b.apply_all(
            paddle_ops.suppression.MatrixNmsParam(*shared, op.number("post_threshold", 0), sigma), boxes, scores
        )
    else:
        suppression = op.number("nms_threshold", 0.3), op.number("nms_eta", 1)
        if is_local:
            boxes, scores = b.apply_all(
                paddle_ops.suppression.MergeNeighboursParam(suppression[0], shared[4]), boxes, scores
            )
        param = paddle_ops.suppression.MulticlassNmsParam(
            *shared, *suppression, minus_one_if_empty=is_local or op.type == "multiclass_nms"
        )
        images = [regions_of(b, op, "BBoxes").offsets] if scores.rank == 2 else []
        rows, indices, offsets = b.apply_all(param, boxes, scores, *images)
    counts = _counts(b, offsets)
    return Binding(rows, (offsets,)), Binding(indices, (offsets,)), counts, counts


@converts(
    "generate_proposals generate_proposals_v2",
    pir="generate_proposals(Scores BboxDeltas ImShape Anchors Variances)",
    outputs="RpnRois RpnRoiProbs RpnRoisNum",
)
def generate_proposals(b: GraphBuilder, op: Operation) -> tuple[Binding, ...]:
    param = paddle_ops.proposals.GenerateProposalsParam(
        op.integer("pre_nms_topN pre_nms_top_n"),
        op.integer("post_nms_topN post_nms_top_n"),
        op.number("nms_thresh"),
        op.number("eta", 1),
        op.number("min_size"),
        op.flag("pixel_offset", True),
    )
    inputs = [op.input(name) for name in ("Scores", "BboxDeltas", "ImShape ImInfo", "Anchors", "Variances")]
    regions, scores, offsets = b.apply_all(param, *inputs)
    return Binding(regions, (offsets,)), Binding(scores, (offsets,)), _counts(b, offsets)


@converts(
    "distribute_fpn_proposals",
    pir="distribute_fpn_proposals(FpnRois RoisNum)",
    outputs="MultiFpnRois MultiLevelRoIsNum RestoreIndex",
)
def distribute_proposals(b: GraphBuilder, op: Operation) -> tuple[list[Binding], list[Binding], Binding]:
    lowest, highest = op.integer("min_level"), op.integer("max_level")
    if highest - lowest + 1 != op.output_count:
        raise ShapeError(f"levels {lowest} to {highest} do not fill {op.output_count} outputs")
    param = paddle_ops.proposals.PyramidLevelsParam(
        lowest, highest, op.integer("refer_level"), op.number("refer_scale"), op.flag("pixel_offset", True)
    )
    places, *levels = b.apply_all(param, op.input("FpnRois"), regions_of(b, op, "FpnRois").offsets)
    pairs = list(zip(levels[::2], levels[1::2]))
    return (
        [Binding(rows, (offsets,)) for rows, offsets in pairs],
        [_counts(b, offsets) for _, offsets in pairs],
        Binding(places),
    )


@converts(
    "collect_fpn_proposals",
    pir="collect_fpn_proposals(MultiLevelRois MultiLevelScores MultiLevelRoIsNum)",
    outputs="FpnRois RoisNum",
)
def collect_proposals(b: GraphBuilder, op: Operation) -> tuple[Binding, Binding]:
    regions, scores = op.inputs("MultiLevelRois"), op.bindings("MultiLevelScores")
    levels = [
        Ragged.from_lengths(b, counts, rows.shape[0]) for counts, rows in zip(op.inputs("MultiLevelRoIsNum"), regions)
    ]
    levels = levels or [Ragged(b, level.lod[-1], level.value.shape[0]) for level in scores]
    param = paddle_ops.proposals.CollectProposalsParam(op.integer("post_nms_topN post_nms_topn"), levels[0].count)
    images = b.concat([level.sequence_of_row for level in levels], 0)
    kept, offsets = b.apply_all(param, b.concat([level.tensor for level in scores], 0), images)
    return Binding(b.gather(b.concat(regions, 0), kept), (offsets,)), _counts(b, offsets)
