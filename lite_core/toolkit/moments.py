"""Group and instance norms on channels-last images: their statistics as one op, and the rest as elementwise ops."""

from __future__ import annotations

import math

import numpy as np

from lite_core.ops import Param
from lite_core.ops.expansion import Builder, V
from lite_core.records import frozen
from lite_core.types import TensorType

__all__ = ["GroupMomentsParam"]


@frozen(eq=False, repr=False)
class GroupMomentsParam(Param):
    """For x[batch, *space, channels]: the mean of each sample's group of channels, and 1 / sqrt(variance + epsilon).

    Both are float32, and are repeated for each channel so that they broadcast over x.
    """

    ops = ("group_moments",)

    groups: int
    epsilon: float

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        kind = TensorType(np.float32, (x.shape[0], *[1] * (x.rank - 2), x.shape[-1]))
        return kind, kind

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        batch, *space, channels = x.shape
        grouped = x.astype(np.float64).reshape(batch, math.prod(space), self.groups, channels // self.groups)
        count = np.float64(math.prod(space) * channels // self.groups)
        mean = grouped.sum((1, 3), keepdims=True) / count
        variance = np.square(grouped - mean).sum((1, 3), keepdims=True) / count
        results = mean, 1 / np.sqrt(variance + self.epsilon)
        return tuple(y.repeat(channels // self.groups, 3).reshape(batch, *[1] * len(space), channels) for y in results)

    def expand(self, builder: Builder[V], *inputs: V) -> tuple[V, ...]:
        batch, *space, channels = inputs[0].shape
        group = self.groups, channels // self.groups
        x = builder.reshape(builder.cast(inputs[0], np.float32), (batch, math.prod(space), *group))
        mean = builder.reduce("mean", x, [1, 3], keep_dims=True)
        centred = builder.sub(x, mean)
        variance = builder.reduce("mean", builder.mul(centred, centred), [1, 3], keep_dims=True)
        factor = builder.unary("rsqrt", builder.add(variance, self.epsilon))
        shape = (batch, *[1] * len(space), channels)
        return tuple(builder.reshape(builder.expand(y, (batch, 1, *group)), shape) for y in (mean, factor))


def normalise_groups(b: Builder[V], x: V, groups: int, epsilon: float) -> V:
    """Whatever scales, shifts and activates the result can then join the same pass over memory."""
    mean, factor = b.apply_all(GroupMomentsParam(groups, epsilon), x)
    return b.cast(b.mul(b.sub(b.cast(x, np.float32), mean), factor), x.dtype)
