"""Reading order: row by row, except that columns of prose are read one after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lite_ocr import boxes

_LEAST_LINES = 3  # in a column
_MOST = 0.6  # the share of a column's lines that must look like prose
_FULL = 0.65  # of a column's width
# The rest are in heights of a line.
_LONG = 5
_GROWTH = 0.4  # by which a box passes its text at each end
_WIDEST_PITCH, _BREAK = 2.2, 4


class _Layout(NamedTuple):
    """The lines, with the page's slant taken out."""

    left: np.ndarray
    right: np.ndarray
    row: np.ndarray
    """The level of each line's row."""
    is_prose: np.ndarray
    height: float


def reading_order(lines: np.ndarray, texts: Sequence[str]) -> list[int]:
    """The positions of the boxes of an upright page. Its rows slant as most of the text does."""
    if len(lines) < 2:
        return list(range(len(lines)))
    lengths, heights = boxes.sides(lines)
    angles = np.arctan2(lines[:, 1, 1], lines[:, 1, 0])
    by_angle = np.argsort(angles)
    weights = np.cumsum((lengths * (np.abs(angles) < 1))[by_angle])
    slant = angles[by_angle[np.searchsorted(weights, weights[-1] / 2)]] if weights[-1] else 0
    corners = boxes.corners(lines) @ np.array([[np.cos(slant), -np.sin(slant)], [np.sin(slant), np.cos(slant)]])
    x, y = corners.mean(1).T
    rows = _rows(y, heights)
    order = np.lexsort((x, rows))
    left, right = corners[..., 0].min(1) + _GROWTH * heights, corners[..., 0].max(1) - _GROWTH * heights
    is_long = right - left >= _LONG * heights
    if not is_long.any() or right[is_long].min() > left[is_long].max():  # no long line is beside another
        return order.tolist()
    is_prose = is_long & [_is_running_text(text) for text in texts]
    layout = _Layout(left, right, rows, is_prose, float(np.median(heights[is_long])))
    blocks = [order]
    for gutter in _gutters(layout):
        blocks = [part for block in blocks for part in _split(layout, block, gutter)]
    if len(blocks) > 1:  # a column's rows need not be level with its neighbour's
        blocks = [block[np.lexsort((x[block], _rows(y[block], heights[block])))] for block in blocks]
    return np.concatenate(blocks).tolist()


def _rows(levels: np.ndarray, heights: np.ndarray) -> np.ndarray:
    downwards, rows = np.argsort(levels), np.empty_like(levels)
    found, row_level, row_height = [], -np.inf, 0.0
    for level, height in zip(levels[downwards].tolist(), heights[downwards].tolist()):
        if level - row_level > min(height, row_height) / 2:
            row_level, row_height = level, height
        found.append(row_level)
    rows[downwards] = found
    return rows


def _is_running_text(text: str) -> bool:
    """As opposed to a form's field or a table's figures."""
    return ":" not in text and "\uff1a" not in text and 4 * sum(map(str.isdigit, text)) < len(text)


def _gutters(layout: _Layout) -> list[float]:
    """Just left of where several lines of prose start."""
    starts = np.sort(layout.left[layout.is_prose])
    groups = np.split(starts, np.flatnonzero(np.diff(starts) > layout.height) + 1)
    return [group[0] - _GROWTH * layout.height for group in groups if len(group) >= _LEAST_LINES]


def _split(layout: _Layout, block: np.ndarray, gutter: float) -> list[np.ndarray]:
    """The block in parts that are read in turn. A line across the gutter, or a wide gap, ends a pair of columns."""
    left, right, row = layout.left[block], layout.right[block], layout.row[block]
    before = right[(right < gutter) & layout.is_prose[block]]
    if len(before) < _LEAST_LINES:
        return [block]
    is_between = (left > before.max()) & (right < gutter)  # a page's number, or the cells of a narrow column
    is_across = np.isin(row, row[is_between | ((left < gutter) & (right >= gutter))])
    ends = np.flatnonzero((is_across[1:] != is_across[:-1]) | (np.diff(row) > _BREAK * layout.height)) + 1
    parts = []
    for band, is_crossed in zip(np.split(block, ends), is_across[[0, *ends]]):
        is_left = layout.right[band] < gutter
        are_columns = not is_crossed and _are_columns(layout, band[is_left], band[~is_left])
        parts += [band[is_left], band[~is_left]] if are_columns else [band]
    return parts if len(parts) > len(ends) + 1 else [block]


def _are_columns(layout: _Layout, first: np.ndarray, rest: np.ndarray) -> bool:
    """Whether the lines left of a gutter are a column of prose, and those right of it start with one as wide."""
    if min(len(first), len(rest)) < _LEAST_LINES or layout.is_prose[rest].mean() < _MOST:
        return False
    width = layout.right[first].max() - layout.left[first].min()
    second = rest[layout.left[rest] < layout.left[rest].min() + width]
    for column in (first, second):
        lengths = layout.right[column] - layout.left[column]
        is_full = layout.is_prose[column] & (lengths >= _FULL * width) & (_FULL * lengths <= width)
        pitches = np.diff(np.unique(layout.row[column]))
        if len(pitches) + 1 < _LEAST_LINES or is_full.mean() < _MOST:
            return False
        if np.median(pitches) > _WIDEST_PITCH * layout.height:
            return False
    return True
