"""The region proposals of two-stage detectors. With `pixel_offset`, a box's width is x2 - x1 + 1."""

import math

import numpy as np

from lite_core import ShapeError, ops
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import equal, maximum
from lite_core.toolkit.boxes import is_counted, true_positions
from lite_core.toolkit.formulas import counting, flat, flipped
from lite_paddle.converters.common import affine, equal_parts, less, pick
from lite_paddle.converters.ragged import Ragged, lengths_of, regions_of, running_totals
from lite_paddle.converters.registry import converts
from lite_paddle.converters.suppression import at_most, require_boxes, suppress
from lite_paddle.operation import Operation
from lite_paddle.scope import Binding

_LARGEST_LOG_SCALE = math.log(1000 / 16)


def _best_anchors(b: GraphBuilder, op: Operation, images: Value) -> tuple[Value, Value, Value]:
    """Of each image, best first: scores[images, n], and anchors and scaled deltas [images, n, 4]."""
    scores, deltas = op.input("Scores"), op.input("BboxDeltas")
    problem = ("scores {}, deltas {} and image sizes {} do not agree", scores.shape, deltas.shape, images.shape)
    b.require(scores.rank == deltas.rank == 4 and images.rank == 2 and images.shape[1] in (2, 3), *problem)
    batch, kinds, h, w = scores.shape
    b.require(math.prod(map(equal, (*deltas.shape, images.shape[0]), (batch, 4 * kinds, h, w, batch))), *problem)
    count, tables = h * w * kinds, [op.input("Anchors"), op.input("Variances")]
    for table in tables:
        b.require(equal(table.type.size, 4 * count), "anchors {} do not fit scores {}", table.shape, scores.shape)
    scores, deltas = (b.transpose(x, (0, 2, 3, 1)) for x in (scores, deltas))
    most = at_most(op.integer("pre_nms_topN pre_nms_top_n") or -1, count)
    scores, order = b.apply_all(ops.TopKParam(most), b.reshape(scores, (batch, count)))
    anchors, variances = (b.gather(b.reshape(table, (count, 4)), order) for table in tables)
    rows = b.add(order, b.mul(counting(b, batch, axes_after=1), count))
    return scores, anchors, b.mul(b.gather(b.reshape(deltas, (batch * count, 4)), rows), variances)


def _decoded(b: GraphBuilder, anchors: Value, deltas: Value, images: Value, extra: int) -> list[Value]:
    """The boxes' two corners, within their image."""
    (low, high), (shift, log_scale) = equal_parts(b, anchors, 2, 2), equal_parts(b, deltas, 2, 2)
    size = affine(b, b.sub(high, low), 1, extra)
    centre = b.add(b.mul(shift, size), b.add(low, b.mul(size, 0.5)))
    half = b.mul(b.mul(b.unary("exp", b.clip(log_scale, None, _LARGEST_LOG_SCALE)), size), 0.5)
    last = affine(b, flipped(b, b.narrow(images, 2, 0, 2), 2), 1, -extra)
    corners = b.sub(centre, half), affine(b, b.add(centre, half), 1, -extra)
    return [b.clip(b.clip(corner, None, last), 0, None) for corner in corners]


@converts(
    "generate_proposals generate_proposals_v2",
    pir="generate_proposals(Scores BboxDeltas ImShape Anchors Variances)",
    outputs="RpnRois RpnRoiProbs RpnRoisNum",
)
def generate_proposals(b: GraphBuilder, op: Operation) -> tuple[Binding, ...]:
    """Each image has a height and a width, and in old models a scale. One without proposals gets a row of zeros."""
    images, extra = op.input("ImShape ImInfo"), int(op.flag("pixel_offset", True))
    scores, anchors, deltas = _best_anchors(b, op, images)
    images, (batch, count) = b.unsqueeze(b.cast(images, scores.dtype), [1]), scores.shape
    low, high = _decoded(b, anchors, deltas, images, extra)
    sides = b.div(b.sub(high, low), b.narrow(images, 2, 2, 1)) if images.shape[2] == 3 else b.sub(high, low)
    is_large = b.binary("greater_equal", affine(b, sides, 1, extra), max(op.number("min_size"), 1))
    is_large, boxes = b.reduce("min", is_large, [2]), b.concat([low, high], 2)
    if (threshold := op.number("nms_thresh")) > 0:
        bound = maximum(at_most(op.integer("post_nms_topN post_nms_top_n") or -1, count), 1)
        ties = b.where(is_large, b.constant(0, scores.dtype), np.nan)  # the boxes are in order already
        one_class = b.unsqueeze(boxes, [1]), b.unsqueeze(ties, [1])
        kept = suppress(b, *one_class, bound, threshold, op.number("eta", 1), candidates=count, offset=extra)
        positions, counts = (b.squeeze(x, [1]) for x in kept)
    else:
        positions, counts = b.apply_all(ops.BoundedNonzeroParam(maximum(count, 1)), is_large)
    table = b.pad(b.reshape(b.concat([boxes, b.unsqueeze(scores, [2])], 2), (batch * count, 5)), [0, 0], [1, 0])
    rows = b.add(positions, b.mul(counting(b, batch, axes_after=1), count))
    rows, counts = b.where(b.unsqueeze(less(b, 0, counts), [1]), rows, batch * count), b.clip(counts, 1, None)
    found = b.gather(table, b.gather(flat(b, rows), true_positions(b, is_counted(b, positions, counts))))
    lod = (running_totals(b, counts),)
    return *(Binding(part, lod) for part in b.split(found, 1, [4, 1])), Binding(b.cast(counts, np.int32))


def _relative_sizes(b: GraphBuilder, op: Operation, boxes: Value) -> Value:
    """The root of each box's area, over the reference size. A box that is inside out has no area."""
    low, high = equal_parts(b, boxes, 1, 2)
    sides = b.sub(high, low)
    sides = b.where(less(b, sides, 0), 0, affine(b, sides, 1, int(op.flag("pixel_offset", True))))
    size = b.unary("sqrt", b.mul(pick(b, sides, 1, 0), pick(b, sides, 1, 1)))
    return b.add(b.div(size, op.number("refer_scale")), 1e-6)


@converts(
    "distribute_fpn_proposals",
    pir="distribute_fpn_proposals(FpnRois RoisNum)",
    outputs="MultiFpnRois MultiLevelRoIsNum RestoreIndex",
)
def distribute_proposals(b: GraphBuilder, op: Operation) -> tuple[list[Binding], list[Binding], Binding]:
    """Each level's regions and their counts, and where each region lies once the levels are joined."""
    lowest, highest = op.integer("min_level"), op.integer("max_level")
    if highest - lowest + 1 != op.output_count:
        raise ShapeError(f"levels {lowest} to {highest} do not fill {op.output_count} outputs")
    require_boxes(b, boxes := op.input("FpnRois"), 2)
    # A level is the floor of a logarithm. Comparing with powers of two finds it without rounding.
    powers = np.exp2(np.arange(lowest + 1, highest + 1, dtype=float) - op.integer("refer_level"))[:, None]
    levels = b.reduce("sum", b.cast(b.binary("less_equal", powers, _relative_sizes(b, op, boxes)), np.int64), [0])
    masks = [b.binary("equal", levels, level) for level in range(op.output_count)]
    ends = regions_of(b, op, "FpnRois").checked().offsets
    offsets = [b.gather(running_totals(b, mask), ends) for mask in masks]
    members = b.cast(b.stack(masks, 0), np.int64)
    places = b.reshape(b.sub(b.apply(ops.CumsumParam(0), flat(b, members)), 1), members.shape)
    return (
        [Binding(b.gather(boxes, true_positions(b, mask)), (own,)) for mask, own in zip(masks, offsets)],
        [Binding(lengths_of(b, own)) for own in offsets],
        Binding(b.unsqueeze(b.cast(b.reduce("sum", b.mul(places, members), [0]), np.int32), [1])),
    )


@converts(
    "collect_fpn_proposals",
    pir="collect_fpn_proposals(MultiLevelRois MultiLevelScores MultiLevelRoIsNum)",
    outputs="FpnRois RoisNum",
)
def collect_proposals(b: GraphBuilder, op: Operation) -> tuple[Binding, Binding]:
    """The best regions of all levels, grouped by image."""
    regions, scores = op.inputs("MultiLevelRois"), op.bindings("MultiLevelScores")
    levels = [
        Ragged.from_lengths(b, counts, rows.shape[0]) for counts, rows in zip(op.inputs("MultiLevelRoIsNum"), regions)
    ]
    levels = levels or [Ragged(b, level.lod[-1], level.value.shape[0]) for level in scores]
    images = b.concat([level.sequence_of_row for level in levels], 0)
    values, count = flat(b, b.concat([level.tensor for level in scores], 0)), images.shape[0]
    b.require(equal(values.shape[0], count), "{} scores do not fit {} regions", values.shape[0], count)
    most = at_most(op.integer("post_nms_topN post_nms_topn"), values.shape[0])
    best = b.apply_all(ops.TopKParam(most), values)[1]
    images, order = b.apply_all(ops.TopKParam(most, largest=False), b.gather(images, best))
    is_before = less(b, images, counting(b, levels[0].count + 1, axes_after=1))
    offsets = b.reduce("sum", b.cast(is_before, np.int64), [1])
    return Binding(b.gather(b.concat(regions, 0), b.gather(best, order)), (offsets,)), Binding(lengths_of(b, offsets))
