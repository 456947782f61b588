"""Overlaps of boxes in NumPy, a block at a time, so that memory is linear in the boxes."""

import numpy as np

_BLOCK = 128


def greedy_suppression(
    boxes: np.ndarray,
    order: np.ndarray,
    threshold: float,
    most: int,
    *,
    offset: float = 0,
    decay: float = 1,
    lines_collide: bool = False,
) -> list[int]:
    """Greedy NMS over the boxes in `order`: up to `most` indices, without those whose IoU is over `threshold`.

    Boxes are (x1, y1, x2, y2), and `offset` is added to each width and height. After each kept box, a threshold above
    0.5 is multiplied by `decay`. With `lines_collide`, two boxes of zero area overlap if they touch.
    """
    if len(order) < 2:
        return order[: max(most, 0)].tolist()
    edges = np.ascontiguousarray(boxes[order].T)
    kept: list[int] = []
    for start in range(0, len(order) if most > 0 else 0, _BLOCK):
        block = edges[:, start : start + _BLOCK]
        overlaps = _overlaps(np.concatenate([block, edges[:, kept]], 1), block, offset, lines_collide)
        worst = overlaps[block.shape[1] :].max(0, initial=0)  # each box's largest overlap with a kept one
        may_suppress = np.triu(overlaps[: block.shape[1]] > min(threshold, 0.5 * decay), 1)
        for i, has_neighbours in enumerate(np.asarray(may_suppress.any(1)).tolist()):
            if kept and float(worst[i]) > threshold:
                continue
            kept.append(start + i)
            if len(kept) >= most:
                return order[kept].tolist()
            if has_neighbours:
                np.maximum(worst, overlaps[i], out=worst)
            threshold *= decay if threshold > 0.5 else 1
    return order[kept].tolist()


def matrix_decay(boxes: np.ndarray, offset: float, sigma: float | None) -> np.ndarray:
    """The factor by which matrix NMS lowers the score of each box, given best first."""
    edges = np.ascontiguousarray(boxes.T)
    worst, decay = np.zeros(len(boxes), boxes.dtype), np.ones(len(boxes), boxes.dtype)
    for start in range(0, len(boxes), _BLOCK):
        stop = min(start + _BLOCK, len(boxes))
        overlaps = _overlaps(edges[:, start:stop], edges[:, :stop], offset, False)
        is_better = np.tri(stop - start, stop, start - 1, bool)
        worst[start:stop] = overlaps.max(1, where=is_better, initial=0)
        own = worst[:stop]
        factors = (1 - overlaps) / (1 - own) if sigma is None else np.exp((own**2 - overlaps**2) * sigma)
        decay[start:stop] = np.fmin.reduce(factors, 1, where=is_better, initial=1)
    return decay


def _overlaps(first: np.ndarray, second: np.ndarray, offset: float, lines_collide: bool) -> np.ndarray:
    """Intersection over union for each pair, given the four edges as rows. It is 0 where it is not a number."""

    def area(left: np.ndarray, top: np.ndarray, right: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        width, height = right - left, bottom - top
        if offset:
            return np.where((width < 0) | (height < 0), 0, (width + offset) * (height + offset))
        return np.maximum(width, 0, out=width) * np.maximum(height, 0, out=height)

    with np.errstate(all="ignore"):
        lows = np.maximum(first[:2, :, None], second[:2, None])
        highs = np.minimum(first[2:, :, None], second[2:, None])
        shared, first_areas, second_areas = area(*lows, *highs), area(*first), area(*second)
        overlaps: np.ndarray = np.fmax(shared / (first_areas[:, None] + second_areas - shared), 0)
    if lines_collide and not second_areas.all():
        overlaps[(first_areas[:, None] == 0) & (second_areas == 0) & (lows <= highs).all(0)] = np.inf
    return overlaps
