"""Convolutions whose weights are padded with zeros. native/kernels/sparse.h keeps those from spreading NaN."""

from __future__ import annotations

import numpy as np

from lite_core import ops
from lite_core.sizes import Dim, static
from lite_cpu.params import SparseConvParam


def spans_of(param: ops.ConvParam, shape: tuple[Dim, ...]) -> np.ndarray | None:
    """The spans as an array, for a weight of this shape. None if it is not padded with zeros."""
    if not isinstance(param, SparseConvParam):
        return None
    return np.frombuffer(param.spans, np.int32).reshape([*map(static, (shape[0], *shape[2:])), 2])


def merge_groups(
    weight: np.ndarray, groups: int, spans: np.ndarray | None, lanes: int
) -> tuple[np.ndarray, int, np.ndarray | None]:
    """Join groups too narrow to fill a vector, with zeros between them. Returns the new weight, groups and spans."""
    outputs, (inputs, *window) = len(weight) // groups, weight.shape[1:]
    joined = max(count for count in range(1, max(lanes // max(outputs, 1), 1) + 1) if groups % count == 0)
    if joined == 1:
        return weight, groups, spans
    blocks = weight.reshape(groups // joined, joined, outputs, inputs, *window)
    merged = np.zeros((groups // joined, joined, outputs, joined, inputs, *window), weight.dtype)
    for i in range(joined):
        merged[:, i, :, i] = blocks[:, i]
    if spans is None:
        spans = np.broadcast_to([0, inputs], (len(weight), *window, 2))
    starts = np.arange(len(weight)) // outputs % joined * inputs
    return merged.reshape(len(weight), joined * inputs, *window), groups // joined, spans + starts.reshape(-1, 1, 1, 1)
