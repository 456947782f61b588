"""How much polygons overlap. They may be concave, and clockwise or anticlockwise."""

import numpy as np


class Polygons:
    """Made from rows of corners, as x1, y1, x2, y2, ...

    A polygon's area is that under its upper edges minus that under its lower ones. So the area that two share is
    a signed sum, over pairs of edges, of the area under both. That needs no special case for edges that coincide.
    """

    def __init__(self, rows: np.ndarray) -> None:
        corners = rows.reshape(len(rows), rows.shape[1] // 2, 2).astype(np.float64)
        following = np.roll(corners, -1, 1)
        self._low, self._high = corners.min(1), corners.max(1)
        self._areas = np.abs(_cross(corners, following).sum(1)) / 2
        starts, ends = _uncrossed(corners, following)
        left, right = np.minimum(starts[..., 0], ends[..., 0]), np.maximum(starts[..., 0], ends[..., 0])
        directions = ends - starts
        slope = np.where(left < right, directions[..., 1] / directions[..., 0], 0)
        height = np.where(starts[..., 0] == left, starts[..., 1], ends[..., 1])
        self._edges = np.stack([left, right, height, slope])
        self._signs = _upper_or_lower(self._edges)

    def overlaps(self, one: int, others: np.ndarray) -> np.ndarray:
        """Intersection over union. It is 0 for a polygon without area."""
        first, second = self._edges[:, one, :, None], self._edges[:, others, None, :]
        left = np.maximum(first[0], second[0])
        right = np.maximum(np.minimum(first[1], second[1]), left)
        (a0, a1), (b0, b1) = ([_height(edges, x) for x in (left, right)] for edges in (first, second))
        # The lower of two lines is their mean minus half their distance, which is two triangles if they cross.
        near, far = np.abs(a0 - b0), np.abs(a1 - b1)
        distance = np.where((a0 - b0) * (a1 - b1) < 0, (near**2 + far**2) / (near + far), near + far)
        under_both = (right - left) * (a0 + a1 + b0 + b1 - distance) / 4
        shared = np.einsum("i,nij,nj->n", self._signs[one], under_both, self._signs[others])
        union = self._areas[one] + self._areas[others] - shared
        do_overlap = (self._areas[one] > 0) & (self._areas[others] > 0) & (shared > 1e-9 * union)
        return np.where(do_overlap, shared / union, 0).astype(np.float32)

    def survivors(self, threshold: float, decay: float, max_kept: int) -> list[int]:
        """As `greedy_suppression`, for polygons that come best first."""
        worst = np.zeros(len(self._areas), np.float32)  # each one's largest overlap with a kept one
        kept: list[int] = []
        for i in range(len(worst)):
            if kept and worst[i] > threshold:
                continue
            kept.append(i)
            if len(kept) >= max_kept:
                break
            threshold *= decay if threshold > 0.5 else 1
            later = slice(i + 1, None)
            is_near = ((self._low[later] < self._high[i]) & (self._high[later] > self._low[i])).all(1)
            others = i + 1 + np.flatnonzero(is_near & (worst[later] <= threshold))
            if len(others):
                worst[others] = np.maximum(worst[others], self.overlaps(i, others))
        return kept


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _height(edges: np.ndarray, x: np.ndarray) -> np.ndarray:
    left, _, height, slope = edges
    return height + slope * (x - left)


def _uncrossed(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges, cut wherever a polygon crosses itself."""
    directions = ends - starts
    apart, turn = starts[:, None] - starts[:, :, None], _cross(directions[:, :, None], directions[:, None])
    own, other = _cross(apart, directions[:, None]) / turn, _cross(apart, directions[:, :, None]) / turn
    crosses = (np.abs(own - 0.5) < 0.5 - 1e-12) & (np.abs(other - 0.5) <= 0.5)
    if not crosses.any():
        return starts, ends
    cuts = np.sort(np.where(crosses, own, 1), 2)[..., : crosses.sum(2).max(), None]
    inner = np.where(cuts < 1, starts[:, :, None] + cuts * directions[:, :, None], ends[:, :, None])
    points = np.concatenate([starts[:, :, None], inner, ends[:, :, None]], 2)
    return points[:, :, :-1].reshape(len(starts), -1, 2), points[:, :, 1:].reshape(len(starts), -1, 2)


def _upper_or_lower(edges: np.ndarray) -> np.ndarray:
    """1 for an edge with an even number of edges above it, else -1. Of two that coincide, the earlier is above."""
    signs, count = np.empty_like(edges[0]), edges.shape[2]
    for i in range(count):
        middle = (edges[0, :, i, None] + edges[1, :, i, None]) / 2
        heights = _height(edges, middle)
        own = heights[:, i, None]
        is_above = np.where(np.arange(count) < i, heights >= own, heights > own)
        signs[:, i] = 1 - 2 * ((is_above & (edges[0] <= middle) & (middle < edges[1])).sum(1) % 2)
    return signs
