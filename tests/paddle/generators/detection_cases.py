"""Box decoding, suppression and region pooling, for Paddle 2 and 3."""

import paddle
import paddle.nn.functional as F
from building import FORMAT, case, raw, weight
from paddle.vision import ops


def nms3(boxes, scores, counts=None, **changes):
    attributes = {
        "score_threshold": 0.3,
        "nms_top_k": 12,
        "keep_top_k": 10,
        "nms_threshold": 0.3,
        "normalized": False,
        "nms_eta": 1.0,
        "background_label": -1,
        **changes,
    }
    if FORMAT == "pir":
        return paddle._C_ops.multiclass_nms3(boxes, scores, counts, *attributes.values())
    inputs = {"BBoxes": boxes, "Scores": scores, **({} if counts is None else {"RoisNum": counts})}
    return raw("multiclass_nms3", inputs, "Out Index:int32 NmsRoisNum:int32", **attributes)


@case()
def multiclass_nms3(boxes, unit_boxes, scores):
    return [
        nms3(boxes, scores),
        nms3(unit_boxes, scores, normalized=True, background_label=0, keep_top_k=-1, nms_top_k=-1),
        nms3(boxes, scores, nms_threshold=0.7, nms_eta=0.8, keep_top_k=100),
    ]


@case()
def multiclass_nms3_with_boxes_for_each_class(rois, roi_counts):
    boxes = paddle.stack([rois, rois + 1, rois * 0.5], 1)
    return nms3(boxes, F.sigmoid(rois[:, :3] / 4 - 1), roi_counts, keep_top_k=4, background_label=1)


def stars(boxes, corners):
    """A concave polygon around each box's centre, turned by an angle of its own."""
    centres, angles = (boxes[:, :, :2] + boxes[:, :, 2:]) / 2, boxes[:, :, :1]
    points = []
    for i in range(corners):
        turn, radius = angles + 6.283 * i / corners, (9.0, 3.5)[i % 2]
        points.append(centres + radius * paddle.concat([paddle.cos(turn), paddle.sin(turn)], -1))
    return paddle.concat(points, -1)


@case()
def nms_of_polygons(boxes, scores):
    def corners(*order):
        return paddle.gather(paddle.round(boxes * 0.3 + 0.01), paddle.to_tensor(list(order)), axis=2)

    upright, crossed = corners(0, 1, 0, 3, 2, 3, 2, 1), stars(boxes, 4)
    crossed = paddle.gather(crossed, paddle.to_tensor([0, 1, 4, 5, 2, 3, 6, 7]), axis=2) + upright * 0.4
    return [
        *(nms3(stars(boxes, count), scores, nms_threshold=0.2, keep_top_k=-1) for count in (4, 8, 12, 16)),
        nms3(upright, scores, nms_threshold=0.6, nms_eta=0.7, keep_top_k=-1),
        nms3(crossed, scores, keep_top_k=-1),
    ]


@case()
def nms_of_boxes_without_area(boxes, scores):
    lines = paddle.floor(boxes / 12)
    return nms3(lines, scores, normalized=True, keep_top_k=-1), ops.nms(lines[0], 0.3)


@case("legacy")
def locality_aware_nms(boxes, scores):
    settings = {"score_threshold": 0.3, "nms_top_k": 15, "keep_top_k": 10, "nms_threshold": 0.1, "normalized": False}
    inputs = ({"BBoxes": shapes, "Scores": scores[:, :1]} for shapes in (boxes, stars(boxes, 4)))
    return [raw("locality_aware_nms", slots, **settings) for slots in inputs]


@case()
def nms_without_detections(boxes, scores):
    matrix = ops.matrix_nms(boxes, scores, 2.0, 0.1, 10, 10, return_index=True)
    return nms3(boxes, scores, score_threshold=2.0), matrix


@case()
def nms_with_one_empty_image(boxes, scores, lengths):
    scores = scores * (lengths > 3).astype("float32").reshape([-1, 1, 1])
    return nms3(boxes, scores), ops.matrix_nms(boxes, scores, 0.3, 0.1, 10, 10, return_index=True)


@case("pir")
def nms_with_ties_and_nan_scores(boxes, scores):
    ties = paddle.round(scores * 3)
    spoilt = ties * (ties - 1) / (ties - 1)
    everything = nms3(boxes, ties, score_threshold=-1.0, nms_threshold=1.0, nms_top_k=-1, keep_top_k=-1)
    return nms3(boxes, ties), nms3(boxes, spoilt, keep_top_k=-1), nms3(boxes, ties, score_threshold=2.0), everything


@case()
def matrix_nms(boxes, unit_boxes, scores):
    linear = ops.matrix_nms(boxes, scores, 0.2, 0.4, 15, 12, background_label=-1, normalized=False, return_index=True)
    return linear, ops.matrix_nms(unit_boxes, scores, 0.2, 0.3, -1, -1, True, 1.5, return_index=True)


@case()
def nms(boxes, scores):
    return ops.nms(boxes[0], 0.2), ops.nms(boxes[0], 0.3, scores[0, 0])


@case()
def yolo_box(image, image_size):
    head = F.conv2d(image[:, :, :4, :4], weight(16, 4, 1, 1))
    return [
        ops.yolo_box(head[:, :14], image_size, [4, 6, 9, 7], 2, 0.4, 8),
        ops.yolo_box(head[:, :14, :3], image_size, [4, 6, 9, 7], 2, 0.1, 16, clip_bbox=False, scale_x_y=1.2),
        ops.yolo_box(head, image_size, [4, 6, 9, 7], 2, 0.4, 8, iou_aware=True, iou_aware_factor=0.3),
    ]


@case()
def prior_box(image):
    features = image[:, :, ::3, ::3]
    options = {"flip": True, "clip": True, "steps": [2.0, 3.0], "offset": 0.3, "min_max_aspect_ratios_order": True}
    return ops.prior_box(features, image, [2.0], [4.0], [2.0, 1.0]), ops.prior_box(
        features, image, [2.0, 3.0], [4.0, 5.0], [3.0], **options
    )


@case()
def box_coder(boxes, unit_boxes, rois):
    priors, variances, deltas = boxes[0], [0.1, 0.1, 0.2, 0.2], unit_boxes - 0.5
    return [
        ops.box_coder(priors, variances, rois, "encode_center_size", False),
        ops.box_coder(priors, unit_boxes[0] + 0.1, rois, "encode_center_size"),
        ops.box_coder(priors, variances, deltas, "decode_center_size", False),
        ops.box_coder(priors, unit_boxes[0], deltas.transpose([1, 0, 2]), "decode_center_size", axis=1),
    ]


@case()
def roi_align(image, rois, roi_counts):
    settings = ((2, 0.5, -1, True), ((3, 2), 0.7, 2, False), (1, 0.1, -1, False))
    return [ops.roi_align(image, rois, roi_counts, *setting) for setting in settings]


@case()
def roi_pool(image, rois, roi_counts):
    return ops.roi_pool(image, rois, roi_counts, (2, 3), 0.6)


@case("pir")
def psroi_pool(image, rois, roi_counts):
    return ops.psroi_pool(paddle.concat([image, -image], 1), rois, roi_counts, 2, 0.5)


@case()
def deformable_conv(tile):
    offsets, mask = F.conv2d(tile, weight(36, 4, 1, 1)), F.sigmoid(F.conv2d(tile, weight(18, 4, 1, 1)))
    return [
        ops.deform_conv2d(tile, offsets, weight(2, 2, 3, 3), weight(2), 1, 1, 1, 2, 2, mask),
        ops.deform_conv2d(tile, offsets[:, :18, :3, :3], weight(3, 4, 3, 3), None, 2, 2, 2),
    ]


@case()
def generate_proposals(tile, image_size):
    scores, deltas = F.sigmoid(tile[:, :2, :3, :4]), F.conv2d(tile[:, :, :3, :4], weight(8, 4, 1, 1)) * 0.3
    low = weight(3, 4, 2, 2, low=0, high=25)
    anchors, variances = paddle.concat([low, low + 12], -1), weight(3, 4, 2, 4, low=0.5, high=1)
    inputs = scores, deltas, image_size.astype("float32"), anchors, variances
    return [
        ops.generate_proposals(*inputs, 20, 8, 0.4, 5.0, pixel_offset=False, return_rois_num=True),
        ops.generate_proposals(*inputs, 100, 100, 0.7, 0.1, 0.9, pixel_offset=True, return_rois_num=True),
        ops.generate_proposals(*inputs, 20, 8, 0.4, 500.0, return_rois_num=True),
    ]


@case()
def distribute_fpn_proposals(rois, roi_counts):
    return [ops.distribute_fpn_proposals(rois, 2, 4, 3, 4, offset, roi_counts) for offset in (False, True)]


@case()
def collect_fpn_proposals(rois, roi_counts):
    scores = [F.sigmoid(rois[:, :1] / 9), F.sigmoid(rois[:, 1:2] / 7)]
    if FORMAT == "pir":
        return paddle._C_ops.collect_fpn_proposals([rois, rois * 2], scores, [roi_counts] * 2, 7)
    inputs = {"MultiLevelRois": [rois, rois * 2], "MultiLevelScores": scores, "MultiLevelRoIsNum": [roi_counts] * 2}
    return raw("collect_fpn_proposals", inputs, "FpnRois RoisNum:int32", post_nms_topN=7)
