"""Non-maximum suppression. Boxes are (x1, y1, x2, y2); unless normalised, a width is x2 - x1 + 1."""

from typing import Any, NamedTuple

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim, equal, minimum
from lite_core.toolkit.boxes import is_counted, least_score_above, true_positions
from lite_core.toolkit.formulas import counting, flat
from lite_paddle import ops as paddle_ops
from lite_paddle.converters.common import less
from lite_paddle.converters.ragged import Ragged, lengths_of, regions_of, running_totals
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation
from lite_paddle.scope import Binding

_BOX_OR_POLYGON_WIDTHS = (4, 8, 16, 24, 32)


class _Candidates(NamedTuple):
    boxes: Value
    """[images, 1 or classes, n, width]"""
    scores: Value
    """[images, classes, n]"""
    regions: Ragged | None
    """If the operator has boxes for each class: the rows of each image, which are padded to n."""


def require_boxes(b: GraphBuilder, boxes: Value, rank: int, widths: tuple[int, ...] = (4,)) -> None:
    b.require(boxes.rank == rank and boxes.dtype.kind == "f", "{} is not a tensor of boxes with {} axes", boxes, rank)
    is_box = sum(equal(boxes.shape[-1], width) for width in widths)
    b.require(is_box, "{} is not a tensor of boxes, which have {} numbers", boxes.shape, " or ".join(map(str, widths)))


def at_most(count: int, size: Dim) -> Dim:
    """A negative count is no limit."""
    return size if count < 0 else minimum(count, size)


def suppress(
    b: GraphBuilder, boxes: Value, scores: Value, bound: Dim, threshold: float, eta: float, **settings: Any
) -> tuple[Value, ...]:
    """Paddle keeps a box only if its overlap is at most the threshold, which 0 / 0 is not."""
    param = ops.GreedyNmsParam(bound, min(eta, 1), lines_collide=True, **settings)
    return b.apply_all(param, boxes, scores, b.constant(threshold, boxes.dtype))


@converts("nms", pir="nms(Boxes)", outputs="KeepBoxesIdxs")
def nms(b: GraphBuilder, op: Operation) -> Value:
    """The boxes are taken in the order given, as ties are."""
    require_boxes(b, boxes := op.input("Boxes"), 2)
    count, threshold = boxes.shape[0], b.constant(op.number("iou_threshold threshold", 1), boxes.dtype)
    operands = b.unsqueeze(boxes, [0, 1]), b.full((1, 1, count), 0, boxes.dtype), threshold
    positions, kept = b.apply_all(ops.GreedyNmsParam(count, candidates=count), *operands)
    return flat(b, b.narrow(positions, 2, 0, b.read_count(kept, count)))


def _candidates(b: GraphBuilder, op: Operation, widths: tuple[int, ...]) -> _Candidates:
    """From boxes[images, n, width] and scores[images, classes, n], or [rows, classes, width] and [rows, classes]."""
    boxes, scores, regions = op.input("BBoxes"), op.input("Scores"), None
    require_boxes(b, boxes, 3, widths)
    problem = ("scores {} do not fit boxes {}", scores.shape, boxes.shape)
    b.require(scores.rank == 3 or (scores.rank == 2 and op.type != "matrix_nms"), *problem)
    b.require(equal(scores.shape[0], boxes.shape[0]) * equal(scores.shape[-1], boxes.shape[1]), *problem)
    boxes = b.reshape(boxes, (scores.shape[0], scores.shape[-1], b.specialise(boxes.shape[2], 4)))
    if op.type == "locality_aware_nms":
        param = paddle_ops.suppression.MergeNeighboursParam(
            op.number("nms_threshold", 0.3), op.flag("normalized", True)
        )
        boxes, scores = b.apply_all(param, boxes, scores)
    if scores.rank == 3:
        boxes = b.unsqueeze(boxes, [1])
    else:
        regions = regions_of(b, op, "BBoxes").checked()
        width = regions.rows if regions.count == 1 else None
        boxes = b.transpose(regions.padded(boxes, 0, width), (0, 2, 1, 3))
        scores = b.transpose(regions.padded(scores, np.nan, width), (0, 2, 1))
    if (background := op.integer("background_label", -1 if op.type == "locality_aware_nms" else 0)) >= 0:
        scores = b.where(b.binary("equal", counting(b, scores.shape[1], axes_after=1), background), np.nan, scores)
    return _Candidates(boxes, scores, regions)


def _selection(op: Operation, scores: Value) -> dict[str, Any]:
    least_score = least_score_above(op.number("score_threshold"), scores.dtype)
    return {"candidates": at_most(op.integer("nms_top_k"), scores.shape[2]), "least_score": least_score}


def _by_image(b: GraphBuilder, x: Value) -> Value:
    return b.reshape(x, (x.shape[0], x.shape[1] * x.shape[2]))


def _taken(b: GraphBuilder, x: Value, index: Value) -> Value:
    return b.apply(ops.TakeAlongAxisParam(1), x, index)


def _ascending(b: GraphBuilder, values: Value, is_kept: Value, end: Dim) -> tuple[Value, Value]:
    """The kept values of each row in order, and which they now are. All values are below `end`."""
    values = b.apply_all(ops.TopKParam(values.shape[1], largest=False), b.where(is_kept, values, end))[0]
    is_kept = less(b, values, end)
    return b.where(is_kept, values, 0), is_kept


@converts(
    "multiclass_nms multiclass_nms2 multiclass_nms3 locality_aware_nms",
    pir="multiclass_nms3(BBoxes Scores RoisNum)",
    outputs="Out Index NmsRoisNum RoisNum",
)
def multiclass_nms(b: GraphBuilder, op: Operation) -> tuple[Binding, ...]:
    """Each image's rows are ordered by label, and then by score, or with boxes for each class by position."""
    boxes, scores, regions = found = _candidates(b, op, _BOX_OR_POLYGON_WIDTHS)
    (_, classes, count), per_image, selection = scores.shape, op.integer("keep_top_k"), _selection(op, scores)
    greedy = at_most(per_image, selection["candidates"]), op.number("nms_threshold", 0.3), op.number("nms_eta", 1)
    if boxes.shape[3] == 4:
        positions, counts = suppress(b, boxes, scores, *greedy, offset=not op.flag("normalized", True), **selection)
    else:
        positions, counts = b.apply_all(paddle_ops.suppression.PolygonNmsParam(*greedy, **selection), boxes, scores)
    cells = _by_image(b, b.add(positions, b.mul(counting(b, classes, axes_after=1), count)))
    is_kept, slots = _by_image(b, is_counted(b, positions, counts)), cells.shape[1]
    if (most := at_most(per_image, slots)) != slots:
        values = b.where(is_kept, _taken(b, _by_image(b, scores), cells), -np.inf)
        values, best = b.apply_all(ops.TopKParam(most), values)
        best, is_kept = _ascending(b, best, less(b, -np.inf, values), slots)
        cells = _taken(b, cells, best)
    if regions is not None:
        cells, is_kept = _ascending(b, cells, is_kept, classes * count)
    results = _detections(b, found, cells, is_kept)
    return _bindings(b, *(results if op.type[-1] in "23" else _minus_one_if_empty(b, *results)))


@converts("matrix_nms", pir="matrix_nms(BBoxes Scores RoisNum)", outputs="Out Index NmsRoisNum RoisNum")
def matrix_nms(b: GraphBuilder, op: Operation) -> tuple[Binding, ...]:
    """Each image's rows are ordered by their lowered scores."""
    found, sigma = _candidates(b, op, (4,)), op.number("gaussian_sigma", 2) if op.flag("use_gaussian") else None
    selection = _selection(op, found.scores)
    param = ops.MatrixNmsParam(sigma, offset=not op.flag("normalized", True), **selection)
    scores = b.apply(param, found.boxes, found.scores)
    passing = b.where(less(b, op.number("post_threshold", 0), scores), scores, -np.inf)
    most = at_most(op.integer("keep_top_k"), scores.shape[1] * selection["candidates"])
    values, cells = b.apply_all(ops.TopKParam(most), _by_image(b, passing))
    return _bindings(b, *_detections(b, found._replace(scores=scores), cells, less(b, -np.inf, values)))


def _detections(b: GraphBuilder, found: _Candidates, cells: Value, is_kept: Value) -> tuple[Value, ...]:
    """Rows of (label, score, box), each row's position among the operator's boxes, and the images' offsets.

    `cells` has, for each image, positions in its flattened scores.
    """
    (images, sets, count, width), classes = found.boxes.shape, found.scores.shape[1]
    chosen = true_positions(b, is_kept)
    image, cell = b.binary("elementwise_floordiv", chosen, cells.shape[1]), b.gather(flat(b, cells), chosen)
    label, position = (b.binary(op, cell, count) for op in ("elementwise_floordiv", "elementwise_mod"))
    score_row = b.add(b.mul(image, classes * count), cell)
    if found.regions is None:
        box_row = index = b.add(b.mul(image, count), position)
    else:
        box_row, index = score_row, b.add(b.mul(b.add(b.gather(found.regions.starts, image), position), classes), label)
    columns = b.stack([b.cast(label, found.scores.dtype), b.gather(flat(b, found.scores), score_row)], 1)
    rows = b.concat([columns, b.gather(b.reshape(found.boxes, (images * sets * count, width)), box_row)], 1)
    offsets = running_totals(b, b.reduce("sum", b.cast(is_kept, np.int64), [1]))
    return rows, b.unsqueeze(b.cast(index, np.int32), [1]), offsets


def _minus_one_if_empty(b: GraphBuilder, rows: Value, indices: Value, offsets: Value) -> tuple[Value, ...]:
    """The first version of the operator gives [[-1]] for no detections."""
    placeholders = b.constant([[-1]], rows.dtype), b.constant([[-1]], np.int32), b.constant([0, 1], np.int64)
    is_empty = b.sizes([equal(rows.shape[0], 0)], np.bool_, ())
    return b.branch(is_empty, lambda: placeholders, lambda: (rows, indices, offsets))


def _bindings(b: GraphBuilder, rows: Value, indices: Value, offsets: Value) -> tuple[Binding, ...]:
    counts = Binding(lengths_of(b, offsets))
    return Binding(rows, (offsets,)), Binding(indices, (offsets,)), counts, counts
