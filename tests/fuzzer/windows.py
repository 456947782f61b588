"""ONNX's convolutions, pools and resizes, on balls."""

import itertools
import math

import numpy as np

from tests.fuzzer import balls


def _taps(window, strides, dilations, counts):
    """For each position in a window, the slices of an image that it meets."""
    for tap in itertools.product(*map(range, window)):
        axes = zip(tap, strides, dilations, counts)
        yield tap, (..., *(slice(i * gap, i * gap + (n - 1) * step + 1, step) for i, step, gap, n in axes))


def _settings(rank, strides, dilations, pads):
    pads = pads or [0] * 2 * rank
    return strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]


def _padded(x, before, after, fill):
    sizes = x.shape[2:]
    y = np.full((*x.shape[:2], *map(sum, zip(sizes, before, after))), fill, np.float64)
    y[(..., *(slice(start, start + n) for start, n in zip(before, sizes)))] = x
    return y


def _counts(sizes, window, strides, dilations, before, after, ceil_mode=0):
    counts = []
    for n, k, step, gap, start, end in zip(sizes, window, strides, dilations, before, after):
        count = (n + start + end - (k - 1) * gap - 1 + ceil_mode * (step - 1)) // step + 1
        counts.append(count - (ceil_mode and (count - 1) * step >= n + start))
    return counts


def _biased(y, bias):
    return y if bias is None else balls.add(y, balls.moved(lambda b: b.reshape(-1, *[1] * (len(y.shape) - 2)), bias))


def _winograd_noise(x):
    """Winograd's algorithm rounds relative to a whole tile. That excuses ordinary neighbours, but no outlier."""
    size = np.where(np.isfinite(x.centre), np.abs(x.centre), 0)
    ordinary = 64 * np.median(size[size > 0]) if size.any() else 0
    return 8 * balls.SINGLE * np.minimum(size.max((2, 3), keepdims=True), ordinary)


def conv(x, w, bias=None, *, strides=None, dilations=None, pads=None, group=1, auto_pad=None, kernel_shape=None):
    window = w.shape[2:]
    strides, dilations, before, after = _settings(len(window), strides, dilations, pads)
    if auto_pad:
        totals = [max((-(-n // step) - 1) * step + k - n, 0) for n, k, step in zip(x.shape[2:], window, strides)]
        before = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
        after = [total - start for total, start in zip(totals, before)]
    counts = _counts(x.shape[2:], window, strides, dilations, before, after)

    def contract(image, weight):
        image = _padded(image, before, after, 0)
        columns = np.stack([image[where] for _, where in _taps(window, strides, dilations, counts)], 2)
        rows = weight.reshape(group, len(weight) // group, -1)
        return (rows @ columns.reshape(len(image), group, rows.shape[2], -1)).reshape(len(image), -1, *counts)

    is_tiled = window == (3, 3) and strides == [1, 1] and w.shape[1] > 1
    noise = _winograd_noise(x) if is_tiled else 0.0
    return _biased(balls.product(contract, x, w, math.prod(w.shape[1:]), noise=noise, is_plain_sum=True), bias)


def conv_transpose(x, w, bias=None, *, strides=None, dilations=None, pads=None, group=1, output_padding=None):
    window, sizes = w.shape[2:], x.shape[2:]
    strides, dilations, before, after = _settings(len(window), strides, dilations, pads)
    axes = zip(sizes, window, strides, dilations, output_padding or [0] * len(window))
    full = [(n - 1) * step + (k - 1) * gap + 1 + extra for n, k, step, gap, extra in axes]

    def contract(image, weight):
        rows = weight.reshape(group, len(weight) // group, -1).swapaxes(1, 2)
        parts = (rows @ image.reshape(len(image), group, rows.shape[2], -1)).reshape(len(image), -1, *window, *sizes)
        y = np.zeros((*parts.shape[:2], *full))
        for tap, where in _taps(window, strides, dilations, sizes):
            y[where] += parts[:, :, *tap]
        return y[(..., *(slice(start, n - end) for n, start, end in zip(full, before, after)))]

    return _biased(balls.product(contract, x, w, len(w.centre) // group * math.prod(window)), bias)


def _pool_windows(x, window, strides, dilations, pads, ceil_mode):
    """A function that stacks an image's windows along a new first axis."""
    strides, dilations, before, after = _settings(len(window), strides, dilations, pads)
    counts = _counts(x.shape[2:], window, strides, dilations, before, after, ceil_mode)

    def stacked(image, padding, overhang):
        image = _padded(_padded(image, before, after, padding), [0] * len(window), strides, overhang)
        return np.stack([image[where] for _, where in _taps(window, strides, dilations, counts)])

    return stacked


def max_pool(x, *, kernel_shape, strides=None, dilations=None, pads=None, ceil_mode=0):
    stacked = _pool_windows(x, kernel_shape, strides, dilations, pads, ceil_mode)
    return balls.largest(lambda image: stacked(image, -np.inf, -np.inf).max(0), x)


def average_pool(x, *, kernel_shape, strides=None, pads=None, ceil_mode=0, count_include_pad=0):
    stacked = _pool_windows(x, kernel_shape, strides, None, pads, ceil_mode)
    count = stacked(np.ones((1, 1, *x.shape[2:])), count_include_pad, 0).sum(0)
    return balls.summed(lambda image: stacked(image, 0, 0).sum(0) / count, x, math.prod(kernel_shape))


def _positions(old, new, scale, coordinates):
    steps = np.arange(new)
    if coordinates == "align_corners":
        return steps * (old - 1) / max(new - 1, 1)
    if coordinates == "asymmetric":
        return steps / scale
    return np.zeros(1) if coordinates == "pytorch_half_pixel" and new == 1 else (steps + 0.5) / scale - 0.5


def _cubic(d, a=-0.75):
    return np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))


def _interpolated(x, axis, positions, mode):
    """Positions are float32 in an engine, so a tap whose weight is zero may count a little."""
    old, reach = x.shape[axis], 1 if mode == "linear" else 2
    taps = np.rint(positions)[:, None] + np.arange(-reach, reach + 1)
    distances = np.abs(taps - positions[:, None])
    weights = np.maximum(1 - distances, 0) if mode == "linear" else _cubic(distances)
    counts, may_count = np.abs(weights) > 1e-9, distances < reach + 1e-4
    centres, radii = (np.moveaxis(a, axis, -1)[..., np.clip(taps, 0, old - 1).astype(int)] for a in x[:2])
    centre = np.where(counts, centres * weights, 0).sum(-1)
    slack = balls.SINGLE * (2 + old / 2)
    radius = np.where(may_count, radii * (np.abs(weights) + slack) + slack * np.abs(centres), 0).sum(-1)
    y = balls.rounded(centre, radius, x.dtype, has_nan=lambda: (counts & np.isnan(centres)).any(-1))
    return balls.moved(lambda a: np.moveaxis(a, -1, axis), y)


def _nearest(x, axis, positions, nearest_mode):
    """A position on the edge between two pixels may fall on either, unless it is exact in float32."""
    pick = np.floor if nearest_mode == "floor" else lambda at: np.ceil(at - 0.5)
    doubt = 0 if (positions * 64 % 1 == 0).all() else 1e-4
    low, high = (np.clip(pick(positions + side * doubt), 0, x.shape[axis] - 1).astype(int) for side in (-1, 1))
    is_sure = (low == high).reshape(-1, *[1] * (len(x.shape) - axis - 1))
    sides = (balls.moved(lambda a, at=at: a.take(at, axis), x) for at in (low, high))
    return balls.chosen(balls.unsettled(balls.given(is_sure), ~is_sure), *sides)


def resize(x, roi=None, scales=None, sizes=None, *, mode, coordinate_transformation_mode, nearest_mode=None):
    for axis, old in enumerate(x.shape):
        new = int(old * scales.centre[axis]) if sizes is None else int(sizes.centre[axis])
        scale = scales.centre[axis] if sizes is None else new / old
        if scale != 1:
            positions = _positions(old, new, scale, coordinate_transformation_mode)
            x = (
                _nearest(x, axis, positions, nearest_mode)
                if mode == "nearest"
                else _interpolated(x, axis, positions, mode)
            )
    return x
