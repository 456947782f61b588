"""The suppressions of text detectors, over boxes or over polygons whose corners are x1, y1, x2, y2, ..."""

import attrs
import numpy as np

from lite_core import Param, TensorType
from lite_core.sizes import Dim, require, require_equal, static
from lite_paddle.ops.polygons import Polygons


def _area(sides: np.ndarray, normalised: bool) -> np.ndarray:
    width, height = sides[..., 0], sides[..., 1]
    return np.where((width < 0) | (height < 0), 0, (width + (not normalised)) * (height + (not normalised)))


@attrs.frozen(eq=False, repr=False)
class PolygonNmsParam(Param):
    """As the core's `greedy_nms`, for polygons[images, 1 or classes, n, width]."""

    ops = ("polygon_nms",)

    bound: Dim
    threshold: float
    eta: float
    candidates: Dim
    least_score: float

    def infer(self, polygons: TensorType, scores: TensorType) -> tuple[TensorType, TensorType]:
        return TensorType(np.int64, (*scores.shape[:2], self.bound)), TensorType(np.int64, scores.shape[:2])

    def reference(self, polygons: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        polygons, bound = np.broadcast_to(polygons, (*scores.shape, polygons.shape[3])), static(self.bound)
        positions, counts = np.zeros((*scores.shape[:2], bound), np.int64), np.zeros(scores.shape[:2], np.int64)
        for job in np.ndindex(counts.shape):
            passing = np.flatnonzero(scores[job] >= np.float64(self.least_score))
            order = passing[np.argsort(-scores[job][passing], kind="stable")][: self.candidates]
            if len(order) and bound:
                kept = order[Polygons(polygons[job][order]).survivors(self.threshold, min(self.eta, 1), bound)]
                positions[job][: len(kept)], counts[job] = kept, len(kept)
        return positions, counts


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
        if pair.shape[1] != 4:
            return Polygons(pair).overlaps(0, np.array([1]))[0]
        shared = _area(pair[:, 2:].min(0) - pair[:, :2].max(0), self.normalised).flat[0]
        return shared / (_area(pair[:, 2:] - pair[:, :2], self.normalised).sum() - shared) if shared > 0 else shared
