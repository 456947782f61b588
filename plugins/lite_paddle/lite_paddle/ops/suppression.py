"""Non-maximum suppression. Boxes are (x1, y1, x2, y2); unless normalised, a width is x2 - x1 + 1.

Greedy suppression by class also takes polygons of 4, 8, 12 or 16 corners, as x1, y1, x2, y2, ...
"""

from collections.abc import Iterable
from typing import ClassVar

import attrs
import numpy as np

from lite_core import Param, TensorType
from lite_core.sizes import data_dependent, equal, require, require_equal
from lite_core.toolkit.boxes import greedy_suppression
from lite_paddle.ops.polygons import Polygons
from lite_paddle.ops.sequence import offsets_of, pieces

_BOX_OR_POLYGON_WIDTHS = (4, 8, 16, 24, 32)


def _area(sides: np.ndarray, normalised: bool) -> np.ndarray:
    width, height = sides[..., 0], sides[..., 1]
    return np.where((width < 0) | (height < 0), 0, (width + (not normalised)) * (height + (not normalised)))


def areas(boxes: np.ndarray, normalised: bool) -> np.ndarray:
    return _area(boxes[:, 2:] - boxes[:, :2], normalised)


def _overlaps(boxes: np.ndarray, normalised: bool) -> np.ndarray:
    """Intersection over union, for each pair of axis-aligned boxes."""
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    sizes, shared = areas(boxes, normalised), _area(sides, normalised)
    return np.where(shared > 0, shared / (sizes[:, None] + sizes - shared), 0)


def suppress(boxes: np.ndarray, threshold: float, eta: float, normalised: bool, max_kept: int = -1) -> np.ndarray:
    """The positions of the boxes, given best first, that survive. A positive `max_kept` stops the search early."""
    order, max_kept = np.arange(len(boxes)), max_kept if max_kept > 0 else len(boxes)
    if boxes.shape[1] != 4:
        return np.array(Polygons(boxes).survivors(threshold, min(eta, 1), max_kept), np.int64)
    # Paddle keeps a box only if its overlap is at most the threshold, which 0 / 0 is not.
    kept = greedy_suppression(
        boxes, order, threshold, max_kept, offset=not normalised, decay=min(eta, 1), lines_collide=True
    )
    return np.array(kept, np.int64)


def best(scores: np.ndarray, count: int = -1) -> np.ndarray:
    """The positions of the `count` highest scores, best first and ties in order. A negative count is all."""
    return np.argsort(-scores, kind="stable")[: count if count >= 0 else None]


def require_boxes(boxes: TensorType, rank: int, widths: tuple[int, ...] = (4,)) -> None:
    require(boxes.rank == rank and boxes.dtype.kind == "f", "{} is not a tensor of boxes with {} axes", boxes, rank)
    is_box = sum(equal(boxes.shape[-1], width) for width in widths)
    require(is_box, "{} is not a tensor of boxes, which have {} numbers", boxes.shape, " or ".join(map(str, widths)))


@attrs.frozen(eq=False, repr=False)
class NmsParam(Param):
    """The positions of the boxes that survive, taking them in the order given."""

    ops = ("nms",)

    threshold: float

    def infer(self, boxes: TensorType) -> TensorType:
        require_boxes(boxes, 2)
        return TensorType(np.int64, [data_dependent("kept")])

    def reference(self, boxes: np.ndarray) -> np.ndarray:
        return np.array(greedy_suppression(boxes, np.arange(len(boxes)), self.threshold, len(boxes)), np.int64)


@attrs.frozen(eq=False, repr=False)
class _DetectionsParam(Param):
    """Suppression class by class, over boxes[images, M, 4] and scores[images, classes, M].

    Or, with offsets, over boxes[regions, classes, 4] and scores[regions, classes]. The results are rows of
    (label, score, box), each row's int32 position among all the boxes, and the offsets of the images' rows.
    """

    widths: ClassVar[tuple[int, ...]] = (4,)

    score_threshold: float
    per_class: int
    per_image: int
    background: int
    normalised: bool

    def infer(self, boxes: TensorType, scores: TensorType, offsets: TensorType | None = None) -> tuple[TensorType, ...]:
        require_boxes(boxes, 3, self.widths)
        problem = ("scores {} do not fit boxes {}", scores.shape, boxes.shape)
        require(scores.rank == (3 if offsets is None else 2), *problem)
        require_equal(scores.shape[0], boxes.shape[0], *problem)
        require_equal(scores.shape[-1], boxes.shape[1], *problem)
        found = data_dependent("detections")
        images = TensorType(np.int64, [boxes.shape[0] + 1]) if offsets is None else offsets
        return boxes.with_shape([found, boxes.shape[2] + 2]), TensorType(np.int32, [found, 1]), images

    def reference(
        self, boxes: np.ndarray, scores: np.ndarray, offsets: np.ndarray | None = None
    ) -> tuple[np.ndarray, ...]:
        positions = np.arange(boxes.shape[0] * boxes.shape[1]).reshape(boxes.shape[:2])
        images: Iterable[tuple[np.ndarray, np.ndarray]]
        if offsets is None:
            images = zip(scores, np.broadcast_to(positions[:, None], scores.shape))
        else:
            images = ((part.T, own.T) for part, own in zip(pieces(scores, offsets), pieces(positions, offsets)))
        everything = boxes.reshape(-1, boxes.shape[2])
        found = [self._detect(everything, own, places, offsets is not None) for own, places in images]
        labels, values, chosen = np.concatenate([np.zeros((3, 0)), *found], axis=1)
        chosen = chosen.astype(np.int64)
        return (
            np.column_stack([labels, values, everything[chosen]]),
            chosen[:, None],
            offsets_of(f.shape[1] for f in found),
        )

    def _detect(self, boxes: np.ndarray, scores: np.ndarray, positions: np.ndarray, by_position: bool) -> np.ndarray:
        """One image's labels, scores and box positions, as three rows."""
        passing, columns = scores > np.float32(self.score_threshold), [np.zeros((3, 0))]
        for label in np.flatnonzero(passing.any(1)):
            if label != self.background:
                candidates = np.flatnonzero(passing[label])
                candidates = candidates[best(scores[label, candidates], self.per_class)]
                kept, values = self._survivors(boxes[positions[label, candidates]], scores[label, candidates])
                columns.append(np.stack([np.full(len(kept), label), values, positions[label, candidates[kept]]]))
        found = np.concatenate(columns, axis=1)
        return self._ordered(found[:, best(found[1], self.per_image)], by_position)

    def _survivors(self, boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of one class's boxes, best first: the positions of those kept, and their final scores."""
        raise NotImplementedError

    def _ordered(self, found: np.ndarray, by_position: bool) -> np.ndarray:
        return found


@attrs.frozen(eq=False, repr=False)
class MulticlassNmsParam(_DetectionsParam):
    """Greedy suppression. Each image's rows are ordered by label.

    With `minus_one_if_empty`, an empty result is [[-1]].
    """

    ops = ("multiclass_nms",)
    widths = _BOX_OR_POLYGON_WIDTHS

    threshold: float
    eta: float
    minus_one_if_empty: bool

    def infer(self, boxes: TensorType, scores: TensorType, offsets: TensorType | None = None) -> tuple[TensorType, ...]:
        rows, positions, images = super().infer(boxes, scores, offsets)
        if self.minus_one_if_empty:
            return (
                rows.with_shape([rows.shape[0], data_dependent("fields")]),
                positions,
                images.with_shape([data_dependent("images")]),
            )
        return rows, positions, images

    def reference(
        self, boxes: np.ndarray, scores: np.ndarray, offsets: np.ndarray | None = None
    ) -> tuple[np.ndarray, ...]:
        results = super().reference(boxes, scores, offsets)
        if self.minus_one_if_empty and not len(results[0]):
            return np.full((1, 1), -1), np.full((1, 1), -1), np.array([0, 1])
        return results

    def _survivors(self, boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kept = suppress(boxes, self.threshold, self.eta, self.normalised, self.per_image)
        return kept, scores[kept]

    def _ordered(self, found: np.ndarray, by_position: bool) -> np.ndarray:
        return found[:, np.lexsort((found[2], found[0]) if by_position else (found[0],))]


@attrs.frozen(eq=False, repr=False)
class MatrixNmsParam(_DetectionsParam):
    """Lower each score by the box's overlap with better ones: linearly, or by a Gaussian if there is a `sigma`."""

    ops = ("multiclass_matrix_nms",)

    final_threshold: float
    sigma: float | None

    def _survivors(self, boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        overlaps, is_better = _overlaps(boxes, self.normalised), np.tri(len(boxes), k=-1, dtype=bool)
        own = overlaps.max(1, where=is_better, initial=0)  # each box's own largest overlap with a better one
        decay = (1 - overlaps) / (1 - own) if self.sigma is None else np.exp((own**2 - overlaps**2) * self.sigma)
        scores = scores * np.fmin.reduce(decay, 1, where=is_better, initial=1)
        kept = np.flatnonzero(scores > np.float32(self.final_threshold))
        return kept, scores[kept]


@attrs.frozen(eq=False, repr=False)
class MergeNeighboursParam(Param):
    """The first step of locality-aware suppression, over boxes[images, M, width] and scores[images, 1, M].

    A box that overlaps the one before it by over `threshold` joins it: their corners are averaged by score, and their
    scores add up. Its own score becomes minus infinity.
    """

    ops = ("merge_neighbours",)

    threshold: float
    normalised: bool

    def infer(self, boxes: TensorType, scores: TensorType) -> tuple[TensorType, TensorType]:
        require_boxes(boxes, 3, _BOX_OR_POLYGON_WIDTHS)
        problem = ("scores {} do not fit boxes {} of one class", scores.shape, boxes.shape)
        require(scores.rank == 3, *problem)
        for size, wanted in zip(scores.shape, (boxes.shape[0], 1, boxes.shape[1])):
            require_equal(size, wanted, *problem)
        return boxes, scores

    def reference(self, boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        boxes, scores = boxes.copy(), scores.copy()
        for corners, [weights] in zip(boxes, scores):
            last = 0
            for i in range(1, len(corners)):
                if self._overlap(corners[[last, i]]) > self.threshold:
                    total = weights[i] + weights[last]
                    corners[last] = (corners[i] * weights[i] + corners[last] * weights[last]) / total
                    weights[last], weights[i] = total, -np.inf
                else:
                    last = i
        return boxes, scores

    def _overlap(self, pair: np.ndarray) -> np.floating:
        if pair.shape[1] == 4:
            return _overlaps(pair, self.normalised)[0, 1]
        return Polygons(pair).overlaps(0, np.array([1]))[0]
