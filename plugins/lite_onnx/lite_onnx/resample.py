"""Resize in full, for what the core's op leaves out: antialiasing, cropping, and scales that depend on data."""

from __future__ import annotations

import math

import attrs
import numpy as np

from lite_core import InputError, Param, TensorType, limits
from lite_core.ops import cubic_weight
from lite_core.sizes import Dim, less, require, static

TIE_TOLERANCE = 1e-6
"""ONNX Runtime treats a position this close to the midpoint of two pixels as a tie."""


@attrs.frozen(eq=False, repr=False)
class ResampleParam(Param):
    """Inputs: x, a scale for each of `axes`, and the region's starts followed by its ends."""

    ops = ("resample",)

    axes: tuple[int, ...]
    sizes: tuple[Dim, ...]
    mode: str
    transform: str
    rounding: str
    cubic_coefficient: float
    antialias: bool
    exclude_outside: bool
    fill: float

    def infer(self, x: TensorType, scales: TensorType, region: TensorType) -> TensorType:
        require(region.shape == (2 * len(self.axes),), "its region {} does not fit axes {}", region.shape, self.axes)
        shape = list(x.shape)
        for axis, size in zip(self.axes, self.sizes):
            require(
                less(-1, size) * (1 - less(0, size) * less(shape[axis], 1)), "cannot resize {} to {}", x.shape, size
            )
            shape[axis] = size
        return x.with_shape(shape)

    def reference(self, x: np.ndarray, scales: np.ndarray, region: np.ndarray) -> np.ndarray:
        sizes = tuple(map(static, self.sizes))
        if 0 in sizes or x.size == 0:
            return np.zeros([dict(zip(self.axes, sizes)).get(axis, n) for axis, n in enumerate(x.shape)], x.dtype)
        if not (np.isfinite(scales) & (scales > 0)).all() or not np.isfinite(region).all():
            raise InputError(f"scales {scales.tolist()} must be positive, and the region finite")
        if sizes == tuple(x.shape[axis] for axis in self.axes) and self.transform != "tf_crop_and_resize":
            return x  # see `formulas.resize_ratios`
        y, is_outside = x, np.False_
        for axis, size, scale, bounds in zip(self.axes, sizes, scales.tolist(), region.reshape(2, -1).T.tolist()):
            if (size, scale, bounds) != (x.shape[axis], 1, [0, 1]):
                source = self._sources(x.shape[axis], size, scale, *bounds)
                y = np.moveaxis(self._along_last(np.moveaxis(y, axis, -1), source, scale), -1, axis)
                is_beyond = (source < 0) | (source > x.shape[axis] - 1)
                is_outside = is_outside | is_beyond.reshape(-1, *[1] * (x.ndim - 1 - axis))
        if x.dtype.kind in "iu" and y.dtype.kind == "f":
            y = np.clip(np.rint(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return np.where(is_outside, self.fill, y) if self.transform == "tf_crop_and_resize" else y

    def _sources(self, old: int, new: int, scale: float, start: float, end: float) -> np.ndarray:
        """Where in the input each new position lies. The nearest pixel depends on ONNX Runtime's float32 rounding."""
        float_type: type[np.floating] = np.float32 if self.mode == "nearest" else np.float64
        index, (scale, start, end) = np.arange(new, dtype=float_type), np.array([scale, start, end], float_type)
        match self.transform:
            case "asymmetric":
                return index / scale
            case "tf_half_pixel_for_nn":
                return (index + 0.5) / scale
            case "align_corners":
                return index * (old - 1) / max(new - 1, 1)
            case "tf_crop_and_resize":
                if new == 1:
                    return index + (start + end) / 2 * (old - 1)
                return start * (old - 1) + index * (end - start) * (old - 1) / (new - 1)
            case "pytorch_half_pixel" if new == 1:
                return index
            case "half_pixel_symmetric":
                offset = old / 2 * (1 - new / (scale * old))
                return (offset + (index.astype(np.float64) + 0.5) / scale - 0.5).astype(float_type)
        return (index + 0.5) / scale - 0.5

    def _along_last(self, x: np.ndarray, source: np.ndarray, scale: float) -> np.ndarray:
        old = x.shape[-1]
        source = np.clip(source.astype(np.float64), -old - 2, 2 * old + 2)
        if self.mode == "nearest":
            rounding = ("ceil" if scale < 1 else "floor") if self.rounding == "by_direction" else self.rounding
            index = {
                "round_prefer_floor": np.ceil(source - 0.5 - TIE_TOLERANCE),
                "round_prefer_ceil": np.floor(source + 0.5 + TIE_TOLERANCE),
                "floor": np.floor(source),
                "ceil": np.ceil(source),
            }[rounding]
            return x.take(index.astype(np.intp), -1, mode="clip")
        stretch, radius = max(1 / scale, 1) if self.antialias else 1, 1 if self.mode == "linear" else 2
        reach = math.ceil(radius * stretch)
        limits.check_elements(2 * reach * len(source) * (x.size // old), (len(source), 2 * reach))
        taps = np.floor(source).astype(np.intp)[:, None] + np.arange(1 - reach, reach + 1)
        distance = np.minimum(np.abs(taps - source[:, None]) / stretch, radius)
        weights = 1 - distance if self.mode == "linear" else cubic_weight(distance, self.cubic_coefficient)
        if self.exclude_outside:
            weights = weights * ((taps >= 0) & (taps < old))
        is_unread = (weights == 0) | ((distance > 0) & (distance % 1 == 0))  # the cubic's zeros may be a little off
        values = np.where(is_unread, 0, x.take(taps, -1, mode="clip"))
        return (values * (weights / weights.sum(1, keepdims=True))).sum(-1)
