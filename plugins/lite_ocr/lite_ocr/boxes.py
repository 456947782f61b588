"""From a detector's map to the lines' boxes.

A box is a parallelogram, as three rows of (x, y): the top left corner of its text, its top edge, and its left edge.
The functions take many at once, so that they hold the GIL for no longer on a dense page than on a sparse one.
"""

from __future__ import annotations

import cv2
import numpy as np

_LEAST_SIDE = 3
_TALL = 2.5  # a box of this height to width holds more than one character, and is read from top to bottom
_QUARTER_TURN = np.array([[1, 1, 0], [0, 0, 1], [0, -1, 0]])
_CORNERS = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 0, 1]])
_CENTRE = np.array([1, 0.5, 0.5])
_PROBES = np.array([(1, (i + 0.5) / 32, (j + 0.5) / 6) for i in range(32) for j in range(6)])


def turned(boxes: np.ndarray, quarters: int) -> np.ndarray:
    """The same boxes, for text that is turned clockwise by that many quarters within them."""
    return np.linalg.matrix_power(_QUARTER_TURN, quarters) @ boxes


def middles(boxes: np.ndarray, length: np.ndarray | float, height: float) -> np.ndarray:
    """The parts round their centres that have these shares of their sides."""
    along, down = boxes[:, 1] * length, boxes[:, 2] * height
    return np.stack([_CENTRE @ boxes - (along + down) / 2, along, down], 1)


def corners(boxes: np.ndarray) -> np.ndarray:
    return _CORNERS @ boxes


def sides(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their lengths and heights."""
    return np.hypot(boxes[..., 1, 0], boxes[..., 1, 1]), np.hypot(boxes[..., 2, 0], boxes[..., 2, 1])


def found_in(heat: np.ndarray, least_score: float, unclip_ratio: float) -> np.ndarray:
    """The boxes in a map of bytes, whose zeros are the background, in the map's pixels."""
    # The outlines of holes come too, since text may be framed by a region. They fail the test of their score.
    contours, _ = cv2.findContours(heat, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rectangles = np.array([(*centre, *size, angle) for centre, size, angle in map(cv2.minAreaRect, contours)])
    rectangles = rectangles.reshape(-1, 5)
    rectangles = rectangles[rectangles[:, 2:4].min(1) + 1 >= _LEAST_SIDE]
    # OpenCV's versions differ in which side the angle belongs to. From here on it is the more level one.
    quarters = np.rint(rectangles[:, 4] / 90)
    angles = np.radians(rectangles[:, 4] - 90 * quarters)
    sizes = np.where(quarters[:, None] % 2, rectangles[:, [3, 2]], rectangles[:, 2:4]) + 1
    axes = np.stack([np.cos(angles), np.sin(angles), -np.sin(angles), np.cos(angles)], 1).reshape(-1, 2, 2)

    def boxes_of(sizes: np.ndarray) -> np.ndarray:
        edges = axes * sizes[..., None]
        return np.concatenate([(rectangles[:, :2] + 0.5 - edges.sum(1) / 2)[:, None], edges], 1)

    probes = (_PROBES @ boxes_of(sizes)).astype(np.intp)
    scores = heat.take(probes[..., 1] * heat.shape[1] + probes[..., 0], mode="clip").mean(1) / 255
    # The detector marks a line shrunk in proportion to its area over its perimeter.
    grown = boxes_of(sizes + (unclip_ratio * sizes.prod(1) / sizes.sum(1))[:, None])
    return grown[scores >= least_score]


def with_columns_turned(boxes: np.ndarray) -> tuple[np.ndarray, bool]:
    """The boxes with the tall ones reading downwards, and whether those hold most of the text."""
    lengths, heights = sides(boxes)
    is_tall, is_wide = heights >= _TALL * lengths, lengths >= _TALL * heights
    is_sideways = bool(heights @ is_tall > lengths @ is_wide)
    return np.where(is_tall[:, None, None], turned(boxes, 1), boxes), is_sideways
