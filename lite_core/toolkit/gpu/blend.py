"""Fused upsample-and-concat: one op for the channel scales, upsampling, sums and concat between a network's layers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

import attrs
import numpy as np

from lite_core import ops
from lite_core.ops.expansion import Builder, V
from lite_core.sizes import Dim, same, static
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.fusion import ChannelScaleParam
from lite_core.types import TensorType

_T = TypeVar("_T")
_SCALE_INPUTS = 4


@attrs.frozen(eq=False, repr=False)
class SqueezeParam(ops.Param):
    """Partial sums [n, count, r], which add up over the middle axis to mean(x[n, height, width, c]) @ weight[c, r]."""

    ops = ("channel_squeeze",)

    count: Dim

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        return TensorType(np.float32, (x.shape[0], self.count, weight.shape[1]))

    def reference(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        count = static(self.count)
        return (x.mean((1, 2), np.float64) @ weight / count)[:, None].repeat(count, 1)

    def canonical(self, result: np.ndarray) -> np.ndarray:
        return result.sum(1)

    def expand(self, builder: Builder[V], *inputs: V) -> V:
        b, (x, weight) = builder, (builder.cast(value, np.float32) for value in inputs)
        total = b.unsqueeze(b.apply(ops.FcParam(), b.reduce("mean", x, [1, 2]), weight), [1])
        share = total if same(self.count, 1) else b.div(total, self.count)
        return b.expand(share, (x.shape[0], self.count, weight.shape[1]))


@attrs.frozen
class Part:
    """One input of the concat: a chain over the channel scale `gate`, if any, and images. Or just one of those."""

    chain: Chain | None
    gate: ChannelScaleParam | None
    factors: tuple[tuple[int, int], ...]
    """How many times each image's pixels are repeated, down and across. An axis of one broadcasts instead."""
    channels: int

    def split(self, inputs: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T]]:
        """The channel scale's inputs, if any (a `channel_squeeze`'s partial sums, b1, w2 and b2), and the images."""
        count = len(inputs) - len(self.factors)
        return inputs[:count], inputs[count:]

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        own, images = self.split(inputs)
        operands = [self.gate.after_first_product(own[0].sum(1), *own[1:])[:, None, None]] if self.gate else []
        for x, factors in zip(images, self.factors):
            down, across = (1 if size == 1 else factor for size, factor in zip(x.shape[1:], factors))
            operands.append(x.repeat(down, 1).repeat(across, 2))
        return self.chain.reference(*operands) if self.chain else operands[0]

    def build(self, b: Builder[V], inputs: Sequence[V], kind: TensorType) -> V:
        """The part's channels of an image of this type."""
        own, images = self.split(inputs)
        operands = []
        if self.gate:
            total = b.squeeze(own[0], [1]) if same(own[0].shape[1], 1) else b.reduce("sum", own[0], [1])
            operands.append(b.unsqueeze(self.gate.build_after_first_product(b, total, *own[1:]), [1, 2]))
        for x, factors in zip(images, self.factors):
            # A resize reads the edge beyond the image, which broadcasts an axis of one.
            sizes = zip(x.shape[1:3], kind.shape[1:3], factors)
            axes = [ops.ResizeAxis(size if factor == 1 else full, 1, 0, factor) for size, full, factor in sizes]
            operands.append(
                x if factors == (1, 1) else b.apply(ops.ResizeParam("nearest", axes, channels_last=True), x)
            )
        y = self.chain.build(b, *map(b.cast, operands, self.chain.inputs)) if self.chain else operands[0]
        return b.expand(b.cast(y, kind.dtype), (*kind.shape[:3], self.channels))


@attrs.frozen(eq=False, repr=False)
class UpsampleConcatParam(ops.Param):
    """Concatenate parts along the channels of an NHWC image. The inputs are those of each part in turn."""

    ops = ("blend",)

    parts: tuple[Part, ...]
    kind: TensorType

    def split(self, inputs: Sequence[_T]) -> Iterator[tuple[Part, Sequence[_T]]]:
        for part in self.parts:
            count = _SCALE_INPUTS * (part.gate is not None) + len(part.factors)
            yield part, inputs[:count]
            inputs = inputs[count:]

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.kind

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        pixels = list(map(static, self.kind.shape[:3]))
        parts = (np.broadcast_to(part.reference(*own), (*pixels, part.channels)) for part, own in self.split(inputs))
        return np.concatenate([*parts], 3)

    def expand(self, builder: Builder[V], *inputs: V) -> V:
        return builder.concat([part.build(builder, own, self.kind) for part, own in self.split(inputs)], 3)
