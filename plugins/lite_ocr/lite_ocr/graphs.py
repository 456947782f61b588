"""The steps before and after the networks, as graphs of core ops, so that they run on the networks' device."""

from __future__ import annotations

import numpy as np

import lite_core as lite
from lite_core import TensorType, ops
from lite_core.graph import GraphBuilder, Model, Port, Value

# A space has no ink, so its probability spreads over the steps of a gap and often loses to the blank at each. Taken
# by arg-max alone, most of the errors that PP-OCRv4 makes in English are lost spaces.
_LIKELY_SPACE = 0.1


def _model(b: GraphBuilder, result: Value) -> Model:
    return b.model([Port(f"input {i}", value) for i, value in enumerate(b.graph.inputs)], [Port("result", result)])


def joining(count: int) -> Model:
    """Puts the pixels of several pages end to end, so that one batch can hold lines from them all."""
    b = GraphBuilder()
    return _model(b, b.concat([b.input(TensorType(np.uint8, (f"pixels {i}", 3))) for i in range(count)], 0))


def sampling(image: lite.Image, dtype: np.dtype, *, pads: bool) -> Model:
    """A batch of normalised NCHW images, each read bilinearly from a parallelogram of a page.

    That resizes and turns a page for the detector, and crops lines for the other networks. The inputs are:
    - the joined pixels;
    - for each image, where its page starts among those, and the page's width;
    - for each image, the x and y of its first sample, of a step to the right and of a step down, then the largest x
      and y to read, which must be short of the page's last pixel, and the number of columns before any padding;
    - an empty array whose shape gives the height and width.
    """
    b = GraphBuilder()
    pixels = b.input(TensorType(np.uint8, ("pixels", 3)))
    tables = b.input(TensorType(np.int32, (2, "images"))), b.input(TensorType(np.float32, (9, "images")))
    _, height, width = b.input(TensorType(np.uint8, (0, "height", "width"))).shape
    (start, stride), (*geometry, used) = (
        [b.reshape(row, (-1, 1, 1)) for row in b.split(table, 0, [1] * rows)] for table, rows in zip(tables, (2, 9))
    )
    column, row = b.cast(b.arange(width), np.float32), b.unsqueeze(b.cast(b.arange(height), np.float32), [1])
    wholes, fractions = [], []
    for origin, right, down, most in (geometry[0::2], geometry[1::2]):
        position = b.clip(b.add(b.add(origin, b.mul(right, column)), b.mul(down, row)), 0, most)
        wholes.append(b.unary("floor", position))
        fractions.append(b.unsqueeze(b.sub(position, wholes[-1]), [1]))
    x, y = (b.cast(whole, np.int32) for whole in wholes)
    above = b.add(b.add(b.mul(y, stride), x), start)
    below = b.add(above, stride)

    def tap(index: Value) -> Value:
        return b.cast(b.transpose(b.gather(pixels, index, wraps=False), (0, 3, 1, 2)), np.float32)

    def between(first: Value, second: Value, fraction: Value) -> Value:
        return b.add(first, b.mul(b.sub(second, first), fraction))

    upper, lower = (between(tap(index), tap(b.add(index, 1)), fractions[0]) for index in (above, below))
    order = -1 if image.bgr else 1
    mean, scale = (np.reshape(values[::order], (-1, 1, 1)) for values in (image.mean, image.scale))
    values = b.mul(b.sub(between(upper, lower, fractions[1]), mean), scale)
    if pads:
        values = b.where(b.unsqueeze(b.binary("less_than", column, used), [1]), values, 0)
    return _model(b, b.cast(b.narrow(values, 1, 2, 3, -1) if image.bgr else values, dtype))


def thresholding(threshold: float, dtype: np.dtype) -> Model:
    """A detector's probabilities as bytes: 0 up to the threshold, and above it from 1 to 255."""
    b = GraphBuilder()
    maps = b.input(TensorType(dtype, ("images", "maps", "height", "width")))
    heat = b.cast(b.squeeze(b.narrow(maps, 1, 0, 1), [1]), np.float32)
    levels = b.where(b.binary("greater_than", heat, threshold), b.clip(b.mul(heat, 255), 1, 255), 0)
    return _model(b, b.cast(levels, np.uint8))


def best_classes(count: int, ends_in_space: bool, dtype: np.dtype) -> Model:
    """A recogniser's likeliest class at each step, and its probability, as [lines, 2, steps] for one download."""
    b = GraphBuilder()
    scores = b.input(TensorType(dtype, ("lines", "steps", count)))
    best = b.cast(b.apply(ops.ArgReduceParam(2, op="arg_max"), scores), np.float32)
    if ends_in_space:
        is_gap = b.binary("greater_than", b.squeeze(b.narrow(scores, 2, count - 1, 1), [2]), _LIKELY_SPACE)
        best = b.where(b.binary("logical_and", b.binary("equal", best, 0), is_gap), count - 1, best)
    return _model(b, b.stack([best, b.cast(b.reduce("max", scores, [2]), np.float32)], 1))
