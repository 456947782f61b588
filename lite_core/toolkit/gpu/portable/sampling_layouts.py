"""Sampling ops with the channels last, and rules that let grid sampling read its image where it lies."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.ops import GridSampleParam, Param
from lite_core.ops.expansion import Builder, V
from lite_core.toolkit.passes.copies import views_behind
from lite_core.toolkit.strided import Strided
from lite_core.types import TensorType


def to_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _transposed(kind: TensorType, order: Sequence[int]) -> TensorType:
    return kind.with_shape(kind.shape[axis] for axis in order)


@attrs.frozen(eq=False, repr=False)
class ChannelsLastParam(Param):
    """The op `planar`, with the channels last in its first input and in its result."""

    ops = ("roi_align_nhwc", "grid_sampler_nhwc")

    planar: Param

    def infer(self, x: TensorType, *others: TensorType) -> TensorType:
        y = self.planar.infer(_transposed(x, to_first(x.rank)), *others)
        assert isinstance(y, TensorType)
        return _transposed(y, to_last(x.rank))

    def reference(self, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
        return np.moveaxis(self.planar.reference(np.moveaxis(x, -1, 1), *others), 1, -1)

    def expand(self, builder: Builder[V], *inputs: V) -> V:
        x, *others = inputs
        y = builder.apply(self.planar, builder.transpose(x, to_first(len(x.shape))), *others)
        return builder.transpose(y, to_last(len(x.shape)))


@attrs.frozen(eq=False, repr=False)
class StridedSampleParam(Param):
    """`grid_sampler` of a view [batch, *space, channels], whose axes after the first have one stride each."""

    ops = ("strided_grid_sampler",)

    planar: GridSampleParam
    image: Strided
    writes_channels_last: bool

    def infer(self, x: TensorType, grid: TensorType) -> TensorType:
        (batch, *points, _), channels = grid.shape, self.image.shape[-1]
        return x.with_shape((batch, *points, channels) if self.writes_channels_last else (batch, channels, *points))

    def reference(self, x: np.ndarray, grid: np.ndarray) -> np.ndarray:
        y = self.planar.reference(np.moveaxis(self.image.take(x), -1, 1), grid)
        return np.moveaxis(y, 1, -1) if self.writes_channels_last else y

    def expand(self, builder: Builder[V], *inputs: V) -> V:
        (x, grid), rank = inputs, len(self.image.axes)
        y = builder.apply(self.planar, builder.transpose(self.image.build(builder, x), to_first(rank)), grid)
        return builder.transpose(y, to_last(rank)) if self.writes_channels_last else y


@for_ops("grid_sampler_nhwc")
def sample_in_place(b: Rewriter, node: Node) -> Value:
    """Copying an image costs more than sampling it does, unless each pixel is read many times."""
    views = views_behind(b, node.inputs[0], shared=True)
    x, view, _ = next(found for found in views if all(len(axis) <= 1 for axis in found[1].axes[1:]))
    return b.apply_as(node.output.type, StridedSampleParam(node.param.planar, view, True), x, node.inputs[1])


@for_ops("transpose")
def write_samples_planar(b: Rewriter, node: Node) -> Value | None:
    sampler = b.producer(node.inputs[0], "strided_grid_sampler")
    if sampler is None or not sampler.param.writes_channels_last or node.param.perm != to_first(node.output.rank):
        return None
    return b.apply_as(node.output.type, attrs.evolve(sampler.param, writes_channels_last=False), *sampler.inputs)
