"""Lowerings of the rarer windowed layers, on [batch, channels, *space]. Geometry is as in `lowering.pool`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import Dim, equal, less

__all__ = ["col2im", "im2col", "local_response_norm", "max_pool_indices"]


def _window_positions(
    b: GraphBuilder,
    space: Sequence[Dim],
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
) -> tuple[Value, list[Dim]]:
    """int64 [taps, windows]: the flat position of each tap of each window; and how many windows fit on each axis.

    A tap in the padding has the position just past the image.
    """
    axes = len(space)
    flat, is_inside, counts = b.constant(0, np.int64), b.constant(True), []
    for axis, size in enumerate(space):
        slack = size + before[axis] + after[axis] - dilations[axis] * (window[axis] - 1) - 1
        b.require(
            less(-1 - strides[axis], slack),
            "an image of {} is too small for a window of {}",
            tuple(space),
            tuple(window),
        )
        counts.append(slack // strides[axis] + 1)
        taps = b.unsqueeze(b.mul(b.arange(window[axis]), dilations[axis]), range(1, 2 * axes - axis))
        starts = b.unsqueeze(b.sub(b.mul(b.arange(counts[-1]), strides[axis]), before[axis]), range(1, axes - axis))
        position = b.add(taps, starts)
        for test in (b.binary("greater_equal", position, 0), b.binary("less_than", position, size)):
            is_inside = b.binary("logical_and", is_inside, test)
        flat = b.add(b.mul(flat, size), position)
    return b.reshape(b.where(is_inside, flat, math.prod(space)), (math.prod(window), math.prod(counts))), counts


def max_pool_indices(
    b: GraphBuilder,
    x: Value,
    window: Sequence[int],
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads_before: Sequence[Dim],
    pads_after: Sequence[Dim],
    overhang: Sequence[Dim],
) -> Value:
    """For each window, the int64 position of its first maximum in the flattened plane."""
    (batch, channels, *space), after = x.shape, [pad + more for pad, more in zip(pads_after, overhang)]
    positions, counts = _window_positions(b, space, window, strides, dilations, pads_before, after)
    # The image's own -inf must still beat the padding.
    planes = b.clip(b.reshape(x, (batch * channels, math.prod(space))), float(np.finfo(x.dtype).min), None)
    patches = b.gather(b.pad(planes, (0, 0), (0, 1), value=-np.inf), positions, 1)
    best = b.apply(ops.ArgReduceParam(1), patches)
    return b.reshape(b.apply(ops.TakeAlongAxisParam(0), positions, best), (batch, channels, *counts))


def im2col(
    b: GraphBuilder,
    x: Value,
    window: Sequence[Dim],
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads_before: Sequence[Dim],
    pads_after: Sequence[Dim],
) -> Value:
    """Cut images into patches, as [batch, channels * taps, windows]."""
    batch, channels, *space = x.shape
    positions, _ = _window_positions(b, space, window, strides, dilations, pads_before, pads_after)
    planes = b.pad(b.reshape(x, (batch * channels, math.prod(space))), (0, 0), (0, 1))
    return b.reshape(b.gather(planes, positions, 1), (batch, channels * positions.shape[0], positions.shape[1]))


def col2im(
    b: GraphBuilder,
    x: Value,
    space: Sequence[Dim],
    window: Sequence[Dim],
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads_before: Sequence[Dim],
    pads_after: Sequence[Dim],
) -> Value:
    """Add up the patches in x[batch, channels * taps, windows] into images."""
    positions, _ = _window_positions(b, space, window, strides, dilations, pads_before, pads_after)
    (taps, windows), area = positions.shape, math.prod(space)
    b.require(x.rank == 3, "patches must have three axes, not {}", x.shape)
    b.require(equal(x.shape[2], windows), "{} patches do not fill an image of {}", x.shape[2], tuple(space))
    batch, channels = x.shape[0], x.shape[1] // taps
    updates = b.reshape(x, (batch * channels, taps * windows))
    index = b.expand(b.reshape(positions, [taps * windows]), updates.shape)
    planes = b.apply(ops.PutAlongAxisParam(1, "add"), b.full((batch * channels, area + 1), 0, x.dtype), index, updates)
    return b.reshape(b.narrow(planes, 1, 0, area), (batch, channels, *space))


def local_response_norm(
    b: GraphBuilder, x: Value, size: int, before: int, alpha: float, beta: float, bias: float
) -> Value:
    """x / (bias + alpha * s) ** beta, where s sums the squares in `size` channels, from `before` channels back."""
    b.require(x.rank >= 2, "{} has no channels", x.shape)
    squares = b.reshape(b.mul(x, x), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    pads = {"pads_before": (before, 0), "pads_after": (size - 1 - before, 0)}
    means = b.reshape(lowering.pool(b, squares, "avg", (size, 1), exclusive=False, **pads), x.shape)
    return b.div(x, b.binary("elementwise_pow", b.add(b.mul(means, alpha * size), bias), beta))
