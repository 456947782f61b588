"""Anchors and prior boxes, and decoding boxes from them."""

import numpy as np

from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim
from lite_core.toolkit.formulas import counting
from lite_paddle.converters.common import affine, equal_parts, less
from lite_paddle.converters.ragged import Ragged
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation

_MAX_DENSITY = 64


@converts("yolo_box", pir="yolo_box(X ImgSize)", outputs="Boxes Scores")
def yolo_box(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    x, classes, anchors = op.input(), op.integer("class_num"), np.reshape(op.integers("anchors"), (-1, 1, 1, 2))
    (n, channels, h, w), count = x.shape, len(anchors)
    overlaps, x = b.split(x, 1, [count, channels - count]) if op.flag("iou_aware") else (None, x)
    fields = b.transpose(b.reshape(x, (n, count, 5 + classes, h, w)), (0, 1, 3, 4, 2))
    shift, log_size, confidence, scores = b.split(fields, 4, [2, 2, 1, classes])
    confidence = b.unary("sigmoid", confidence)
    if overlaps is not None:
        share, overlap = op.number("iou_aware_factor", 0.5), b.unary("sigmoid", b.unsqueeze(overlaps, [4]))
        confidence = b.mul(
            b.binary("elementwise_pow", confidence, 1 - share), b.binary("elementwise_pow", overlap, share)
        )

    # The last axis is (x, y) from here on.
    image = b.reshape(b.slice(b.cast(op.input("ImgSize"), x.dtype), 1, None, None, -1), (-1, 1, 1, 1, 2))
    cell = b.div(image, b.cast(b.sizes([w, h]), x.dtype))
    stretch = op.number("scale_x_y", 1)
    inside = affine(b, b.unary("sigmoid", shift), stretch, (1 - stretch) / 2)
    centre = b.mul(b.add(inside, _cell_corners(b, h, w, x.dtype)), cell)
    half = b.mul(b.mul(b.unary("exp", log_size), anchors / (2 * op.integer("downsample_ratio", 32))), cell)
    low, high = b.sub(centre, half), b.add(centre, half)
    if op.flag("clip_bbox", True):
        low, high = b.clip(low, 0, None), b.clip(high, None, b.sub(image, 1))

    dropped = less(b, confidence, op.number("conf_thresh", 0.01))
    results = b.concat([low, high], 4), b.mul(b.unary("sigmoid", scores), confidence)
    boxes, scores = (b.reshape(b.where(dropped, 0, value), (n, count * h * w, value.shape[4])) for value in results)
    return boxes, scores


def _cell_corners(b: GraphBuilder, h: Dim, w: Dim, dtype: np.dtype) -> Value:
    """[h, w, 2]: each cell's column and row."""
    return b.add(b.mul(counting(b, w, dtype, 1), np.array([1, 0])), b.mul(counting(b, h, dtype, 2), np.array([0, 1])))


def _prior_grid(b: GraphBuilder, op: Operation) -> tuple[Value, Value, Value]:
    """In pixels, as (x, y): the cells' centres [h, w, 1, 2], the distance between them, and the image's size."""
    features, image = op.input("Input"), op.input("Image")
    (h, w), dtype = features.shape[2:], features.dtype
    extent = b.cast(b.sizes(image.shape[:1:-1]), dtype)
    steps = [op.number("step_w", 0), op.number("step_h", 0)]
    step = b.constant(steps, dtype) if all(steps) else b.div(extent, b.cast(b.sizes([w, h]), dtype))
    return b.unsqueeze(b.mul(b.add(_cell_corners(b, h, w, dtype), op.number("offset", 0.5)), step), [2]), step, extent


def _corners(b: GraphBuilder, centres: Value, shapes: list[tuple[float, float]], extent: Value) -> list[Value]:
    return [b.div(b.add(centres, side * np.reshape(shapes, (-1, 2)) / 2), extent) for side in (-1, 1)]


def _variances(b: GraphBuilder, op: Operation, boxes: Value) -> Value:
    return b.expand(b.constant(op.numbers("variances"), boxes.dtype), boxes.shape)


@converts("prior_box", pir="prior_box(Input Image)", outputs="Boxes Variances")
def prior_box(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    ratios = [1.0]
    for ratio in op.numbers("aspect_ratios", []):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if op.flag("flip", True) else [ratio]
    shapes, largest = [], op.numbers("max_sizes", [])
    for i, size in enumerate(op.numbers("min_sizes")):
        own = [(size * np.sqrt(ratio), size / np.sqrt(ratio)) for ratio in ratios]
        if largest:
            side = np.sqrt(size * largest[i])
            own.insert(1 if op.flag("min_max_aspect_ratios_order") else len(own), (side, side))
        shapes += own
    centres, _, extent = _prior_grid(b, op)
    boxes = b.concat(_corners(b, centres, shapes, extent), 3)
    return b.clip(boxes, 0, 1) if op.flag("clip", True) else boxes, _variances(b, op, boxes)


@converts("density_prior_box", outputs="Boxes Variances")
def density_prior_box(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    """Each size is repeated on a square lattice within the cell, whose spacing is a whole number of pixels."""
    densities = op.integers("densities")
    if not all(0 < density <= _MAX_DENSITY for density in densities):
        op.refuse("densities", densities)
    priors = [
        ((size * np.sqrt(ratio), size / np.sqrt(ratio)), (column + 0.5, row + 0.5), (density,))
        for size, density in zip(op.numbers("fixed_sizes"), densities, strict=True)
        for ratio in op.numbers("fixed_ratios")
        for row, column in np.ndindex(density, density)
    ]
    shapes, places, divisors = map(list, zip(*priors))
    centres, step, extent = _prior_grid(b, op)
    cell = b.unary("floor", b.reduce("mean", step, [0]))
    shifts = b.sub(b.mul(b.unary("floor", b.div(cell, np.array(divisors))), np.array(places)), b.mul(cell, 0.5))
    low, high = _corners(b, b.add(centres, shifts), shapes, extent)
    boxes = b.concat([b.clip(low, 0, None), b.clip(high, None, 1)], 3)
    boxes = b.clip(boxes, 0, 1) if op.flag("clip", True) else boxes
    boxes = b.reshape(boxes, (-1, 4)) if op.flag("flatten_to_2d") else boxes
    return boxes, _variances(b, op, boxes)


@converts("anchor_generator", pir="anchor_generator(Input)", outputs="Anchors Variances")
def anchor_generator(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    features, stride = op.input("Input"), np.array(op.numbers("stride", [16, 16]))
    shapes = []
    for ratio in op.numbers("aspect_ratios"):
        width = np.floor(np.sqrt(stride.prod() / ratio) + 0.5)
        shapes += [size / stride * (width, np.floor(width * ratio + 0.5)) for size in op.numbers("anchor_sizes")]
    corners = _cell_corners(b, features.shape[2], features.shape[3], features.dtype)
    centres = b.unsqueeze(b.add(b.mul(corners, stride), op.number("offset", 0.5) * (stride - 1)), [2])
    anchors = b.concat([b.add(centres, side * (np.array(shapes) - 1) / 2) for side in (-1, 1)], 3)
    return anchors, _variances(b, op, anchors)


@converts("box_coder", pir="box_coder(PriorBox PriorBoxVar TargetBox)", outputs="OutputBox")
def box_coder(b: GraphBuilder, op: Operation) -> Value:
    decodes = op.choice("code_type", {"encode_center_size": False, "decode_center_size": True}, "encode_center_size")
    target, priors, extra = op.input("TargetBox"), op.input("PriorBox"), 0 if op.flag("box_normalized", True) else 1
    variances = op.optional("PriorBoxVar") or b.constant(op.numbers("variance", []) or [1] * 4, target.dtype)
    if decodes and op.choice("axis", (0, 1), 0):
        priors, variances = b.unsqueeze(priors, [-2]), b.unsqueeze(variances, [-2])
    low, high = equal_parts(b, priors, -1, 2)
    size = affine(b, b.sub(high, low), 1, extra)
    centre = b.add(low, b.mul(size, 0.5))
    if decodes:
        shift, log_scale = equal_parts(b, b.mul(target, variances), -1, 2)
        centre, half = b.add(b.mul(shift, size), centre), b.mul(b.unary("exp", log_scale), b.mul(size, 0.5))
        return b.concat([b.sub(centre, half), affine(b, b.add(centre, half), 1, -extra)], -1)
    low, high = equal_parts(b, b.unsqueeze(target, [1]), -1, 2)
    shift = b.div(b.sub(b.mul(b.add(low, high), 0.5), centre), size)
    log_scale = b.unary("log", b.unary("abs", b.div(affine(b, b.sub(high, low), 1, extra), size)))
    return b.div(b.concat([shift, log_scale], -1), variances)


@converts("box_clip", pir="box_clip(Input ImInfo)")
def box_clip(b: GraphBuilder, op: Operation) -> Value:
    boxes, (height, width, scale) = op.input("Input"), equal_parts(b, op.input("ImInfo"), 1, 3)
    sides = b.div(b.concat([width, height, width, height], 1), scale)
    limits = b.sub(b.unary("floor", b.add(sides, 0.5)), 1)
    if op.binding("Input").lod:
        limits = Ragged.of(b, op, "Input").per_row(limits)
    corners = b.reshape(boxes, (boxes.shape[0], -1, 4))
    return b.reshape(b.clip(b.clip(corners, None, b.unsqueeze(limits, [1])), 0, None), boxes.shape)
