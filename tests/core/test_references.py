"""The NumPy code that takes short cuts gives what the plain definition does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lite_core import ops
from lite_core.toolkit.boxes import greedy_suppression


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("content", ["distinct", "ties", "one NaN", "mostly NaN", "integers"])
def test_top_k_keeps_the_order_of_ties_and_counts_nan_as_largest(rng, largest, content):
    x = rng.permutation(360).reshape(3, 40, 3) if content == "integers" else rng.normal(size=(3, 40, 3))
    x = x.round() if content == "ties" else x
    if "NaN" in content:
        x[1, 2 : 3 if content == "one NaN" else 39, 0] = np.nan
    ranks = np.nan_to_num(x, nan=1e9)
    expected = np.argsort(-ranks if largest else ranks, 1, "stable")[:, :5]
    values, positions = ops.TopKParam(5, 1, largest).reference(x)
    assert_array_equal(positions, expected)
    assert_array_equal(values, np.take_along_axis(x, expected, 1))


def overlap(a, b, offset):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = 0 if (sides < 0).any() else (sides + offset).prod()
    return shared / ((a[2:] - a[:2] + offset).prod() + (b[2:] - b[:2] + offset).prod() - shared)


@pytest.mark.parametrize(
    ("threshold", "most", "offset", "decay"), [(0.3, 999, 0, 1), (0.6, 140, 1, 1), (0.9, 999, 0, 0.7)]
)
def test_suppression_keeps_the_boxes_that_a_plain_loop_does(rng, threshold, most, offset, decay):
    corners = rng.uniform(0, 90, (300, 2))
    boxes, order = np.hstack([corners, corners + rng.uniform(10, 30, (300, 2))]), rng.permutation(300)
    kept, limit = [], threshold
    for i in order:
        if len(kept) < most and all(overlap(boxes[i], boxes[j], offset) <= limit for j in kept):
            kept.append(i)
            limit *= decay if limit > 0.5 else 1
    assert greedy_suppression(boxes, order, threshold, most, offset=offset, decay=decay) == kept
