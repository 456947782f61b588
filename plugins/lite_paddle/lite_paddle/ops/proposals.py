"""The region proposals of two-stage detectors. With `pixel_offset`, a box's width is x2 - x1 + 1."""

import math

import attrs
import numpy as np

from lite_core import Param, TensorType
from lite_core.sizes import Dim, data_dependent, require, require_equal, static
from lite_paddle.ops.sequence import checked_lengths, offsets_of
from lite_paddle.ops.suppression import areas, best, require_boxes, suppress

_LARGEST_LOG_SCALE = math.log(1000 / 16)


@attrs.frozen(eq=False, repr=False)
class GenerateProposalsParam(Param):
    """Decode, clip and suppress the best anchors of each image. Gives the boxes, their scores, and offsets.

    The inputs are scores[N, A, H, W], deltas[N, 4A, H, W], each image's height and width (and, in old models, its
    scale), and anchors and variances [H, W, A, 4].
    """

    ops = ("generate_proposals",)

    before_nms: int
    after_nms: int
    threshold: float
    eta: float
    min_size: float
    pixel_offset: bool

    def infer(
        self, scores: TensorType, deltas: TensorType, images: TensorType, *anchors: TensorType
    ) -> tuple[TensorType, ...]:
        problem = ("scores {}, deltas {} and image sizes {} do not agree", scores.shape, deltas.shape, images.shape)
        require(scores.rank == deltas.rank == 4 and images.rank == 2 and images.shape[1] in (2, 3), *problem)
        batch, count, h, w = scores.shape
        for have, want in zip((*deltas.shape, images.shape[0]), (batch, 4 * count, h, w, batch)):
            require_equal(have, want, *problem)
        for table in anchors:
            require_equal(table.size, 4 * count * h * w, "anchors {} do not fit scores {}", table.shape, scores.shape)
        found = data_dependent("proposals")
        return scores.with_shape([found, 4]), scores.with_shape([found, 1]), TensorType(np.int64, [batch + 1])

    def reference(
        self, scores: np.ndarray, deltas: np.ndarray, images: np.ndarray, *anchors: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        tables = [table.reshape(-1, 4) for table in anchors]
        found = [
            self._propose(np.moveaxis(own, 0, -1).ravel(), np.moveaxis(shifts, 0, -1).reshape(-1, 4), image, *tables)
            for own, shifts, image in zip(scores, deltas, images)
        ]
        rows = np.concatenate([np.zeros((0, 5)), *found])
        return rows[:, :4], rows[:, 4:], offsets_of(map(len, found))

    def _propose(self, scores: np.ndarray, deltas: np.ndarray, image: np.ndarray, *tables: np.ndarray) -> np.ndarray:
        """Rows of (box, score)."""
        order, extra = best(scores, self.before_nms or -1), int(self.pixel_offset)
        anchors, deltas, extent = tables[0][order], deltas[order] * tables[1][order], image[1::-1]
        size = anchors[:, 2:] - anchors[:, :2] + extra
        centre = deltas[:, :2] * size + (anchors[:, :2] + size / 2)
        half = np.exp(np.minimum(deltas[:, 2:], _LARGEST_LOG_SCALE)) * size / 2
        low, high = (
            np.maximum(np.minimum(corner, extent - extra), 0) for corner in (centre - half, centre + half - extra)
        )
        sides = (high - low) / (image[2] if len(image) == 3 else 1) + extra
        rows = np.column_stack([low, high, scores[order]])[(sides >= max(self.min_size, 1)).all(1)]
        if not len(rows):
            return np.zeros((1, 5))
        if self.threshold <= 0:
            return rows
        return rows[suppress(rows[:, :4], self.threshold, self.eta, not self.pixel_offset, self.after_nms)]


@attrs.frozen(eq=False, repr=False)
class PyramidLevelsParam(Param):
    """Sort regions into levels by size. Gives each region's new position, then each level's boxes and offsets."""

    ops = ("distribute_fpn_proposals",)

    lowest: int
    highest: int
    reference_level: int
    reference_size: float
    pixel_offset: bool

    def infer(self, boxes: TensorType, offsets: TensorType) -> tuple[TensorType, ...]:
        require_boxes(boxes, 2)
        levels = [boxes.with_shape([data_dependent("regions"), 4]) for _ in range(self.lowest, self.highest + 1)]
        return TensorType(np.int32, [boxes.shape[0], 1]), *(kind for level in levels for kind in (level, offsets))

    def reference(self, boxes: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        checked_lengths(offsets, len(boxes))
        sizes = np.sqrt(areas(boxes, not self.pixel_offset))
        levels = np.floor(np.log2(sizes / self.reference_size + 1e-6) + self.reference_level)
        levels = np.nan_to_num(levels).clip(self.lowest, self.highest)
        results = [np.argsort(np.argsort(levels, kind="stable"))[:, None]]
        for level in range(self.lowest, self.highest + 1):
            results += boxes[levels == level], offsets_of(levels == level)[offsets]
        return tuple(results)


@attrs.frozen(eq=False, repr=False)
class CollectProposalsParam(Param):
    """Given each region's score and image: the positions of the best `count`, grouped by image, and their offsets."""

    ops = ("collect_fpn_proposals",)

    count: int
    images: Dim

    def infer(self, scores: TensorType, images: TensorType) -> tuple[TensorType, ...]:
        require_equal(scores.size, images.size, "{} scores do not fit {} regions", scores.size, images.size)
        return TensorType(np.int64, [data_dependent("regions")]), TensorType(np.int64, [self.images + 1])

    def reference(self, scores: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, ...]:
        kept = best(scores.ravel(), self.count)
        kept = kept[np.argsort(images[kept], kind="stable")]
        return kept, np.searchsorted(images[kept], np.arange(static(self.images) + 1))
