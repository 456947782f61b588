"""Resampling an image on a regular grid."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from lite_core.ops.param import as_float, common_dtype, expect_rank, frozen_sequence, one_of
from lite_core.ops.windows import SpatialParam
from lite_core.sizes import Dim, less, require
from lite_core.types import TensorType


@attrs.frozen
class ResizeAxis:
    """Position d of `size` reads the source at (d * step + start) / denominator.

    Integers state every convention exactly, and stay expressions of the open axes. Half-pixel centres
    from n to o are `ResizeAxis(o, 2 * n, n - o, 2 * o)`.
    """

    size: Dim
    step: Dim
    start: Dim
    denominator: Dim

    @property
    def factor(self) -> int | None:
        """k if the nearest source of every d is d // k."""
        step, start, denominator = self.step, self.start, self.denominator
        if isinstance(step, int) and isinstance(start, int) and isinstance(denominator, int):
            return denominator // step if 0 <= start < step and denominator % step == 0 else None
        return None


@attrs.frozen(eq=False, repr=False)
class ResizeParam(SpatialParam):
    """Resize the two spatial axes. Taps outside the image read its edge.

    `nearest` reads at the floor of the position, so any rounding belongs in `start`. With `rounded_ratio`
    it computes f32(f32(step) / f32(denominator) * d) + f32(start) / f32(denominator) instead, as Paddle
    does; that can fall just short of a whole number.
    """

    ops = ("resize",)

    mode: str = attrs.field(validator=one_of("nearest", "linear", "cubic"))
    axes: tuple[ResizeAxis, ...] = attrs.field(converter=frozen_sequence)
    cubic_coefficient: float = attrs.field(default=-0.75, converter=as_float)
    rounded_ratio: bool = False

    def infer(self, x: TensorType) -> TensorType:
        common_dtype(x, kinds="f")
        expect_rank(x, 4)
        batch, channels, space = self.split(x.shape)
        sizes = tuple(axis.size for axis in self.axes)
        require(len(sizes) == 2, "cannot resize {} to {}", space, sizes)
        for size in (*space, *sizes, *(axis.denominator for axis in self.axes)):
            require(less(0, size), "cannot resize {} to {}", space, sizes)
        return x.with_shape(self.joined(batch, channels, sizes))

    def on_planes(self, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
        for position, axis in enumerate(self.axes, 2):
            x = self._resample(x, position, *attrs.astuple(axis))
        return x

    def _resample(self, x: np.ndarray, axis: int, size: int, step: int, start: int, denominator: int) -> Any:
        whole, rest = np.divmod(np.arange(size) * step + start, denominator)
        if self.mode == "nearest":
            if self.rounded_ratio:
                ratio, offset = np.array([step, start], np.float32) / np.float32(denominator)
                whole = np.floor(ratio * np.arange(size, dtype=np.float32) + offset).astype(np.int64)
            return x.take(whole, axis, mode="clip")
        fraction = (rest / denominator).reshape(-1, *[1] * (x.ndim - axis - 1))
        taps = (0, 1) if self.mode == "linear" else (-1, 0, 1, 2)
        return sum(x.take(whole + tap, axis, mode="clip") * self._weight(np.abs(fraction - tap)) for tap in taps)

    def _weight(self, distance: np.ndarray) -> np.ndarray:
        return 1 - distance if self.mode == "linear" else cubic_weight(distance, self.cubic_coefficient)


def cubic_weight(distance: np.ndarray, a: float = -0.75) -> np.ndarray:
    """Keys' cubic kernel, for distances of up to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))
