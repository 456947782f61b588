"""ROI align, grid sampling and deformable convolution, on images whose channels are last."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from lite_core.backend import CompositeKernel, Device, Kernel, View
from lite_core.graph import GraphBuilder, Node, Value
from lite_core.ops import Param
from lite_core.ops.expansion import Builder, V
from lite_core.sizes import Dim
from lite_core.toolkit import deformable
from lite_core.toolkit.gpu.operands import always_divides
from lite_core.toolkit.gpu.portable.launches import PortableEngines, PortableLaunch, groups_for
from lite_core.types import Place, TensorType

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_PADDINGS = ("zeros", "border", "reflection")  # numbered as in interpolation.h
_MANY_CHANNELS = 16


def _to_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _transposed(kind: TensorType, order: Sequence[int]) -> TensorType:
    return kind.with_shape(kind.shape[axis] for axis in order)


@attrs.frozen(eq=False, repr=False)
class ChannelsLastParam(Param):
    """The op `planar`, with the channels last in its first input and in its result."""

    ops = ("roi_align_nhwc", "grid_sampler_nhwc")

    planar: Param

    def infer(self, x: TensorType, *others: TensorType) -> TensorType:
        y = self.planar.infer(_transposed(x, _to_first(x.rank)), *others)
        assert isinstance(y, TensorType)
        return _transposed(y, _to_last(x.rank))

    def reference(self, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
        return np.moveaxis(self.planar.reference(np.moveaxis(x, -1, 1), *others), 1, -1)

    def expand(self, builder: Builder[V], *inputs: V) -> V:
        x, *others = inputs
        y = builder.apply(self.planar, builder.transpose(x, _to_first(len(x.shape))), *others)
        return builder.transpose(y, _to_last(len(x.shape)))


class _OnFloats(Kernel, place=Place("any")):
    """Reads and writes 16 or 32 bits, in any mixture, and computes in float32."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return "does not compute in float64" if any(x.dtype == np.float64 for x in node.inputs) else None

    @classmethod
    def precision_of(cls, node: Node, device: Device) -> str:
        return min((node.inputs[0].dtype, node.output.dtype), key=lambda dtype: dtype.itemsize).name


class _BetweenTransposes(CompositeKernel, _OnFloats):
    @classmethod
    def expand(cls, builder: GraphBuilder, node: Node) -> Value:
        x, *others = node.inputs
        param = ChannelsLastParam(node.param, op=f"{node.op}_nhwc")
        return builder.transpose(
            builder.apply(param, builder.transpose(x, _to_last(x.rank)), *others), _to_first(x.rank)
        )


class RoiAlign(_BetweenTransposes, op="roi_align"):
    """`roi_align_nhwc` between transposes, which cancel with those of the layers beside it."""


class ManyChannelGridSample(_BetweenTransposes, op="grid_sampler", alias="channels_last"):
    """`grid_sampler_nhwc` between transposes, which cancel with those of the layers beside it."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        channels = node.inputs[0].shape[1]
        is_many = isinstance(channels, int) and channels >= _MANY_CHANNELS
        return super().refuses(node) if is_many else f"takes {_MANY_CHANNELS} channels or more"


def _vector(*channels: Dim) -> int:
    return 4 if always_divides(4, *channels) else 1


class ChannelsLastRoiAlign(_OnFloats, op="roi_align_nhwc"):
    """Each thread pools up to four channels of one bin."""

    def record(self, commands: PortableEngines, x: View, boxes: View, images: View, out: View) -> None:
        param, (batch, height, width, channels) = self.param.planar, x.shape
        vector = _vector(channels)
        numbers = {"count": out.size // vector, "batch": batch, "height": height, "width": width}
        numbers |= {"scale": param.scale, "samples": param.samples, "is_aligned": int(param.aligned)}
        commands.launch_portable(
            PortableLaunch(
                "roi_align",
                groups_for(out.size // vector),
                {"x": x, "boxes": boxes, "images": images},
                {"out": out},
                numbers,
                {"vectors": channels // vector, "rows": param.height, "columns": param.width},
                {"VECTOR": vector, "IS_MAXIMUM": param.kind == "max"},
                fault=commands.fault("a box is not finite, is far too large, or names an image outside the batch"),
            )
        )


class GridSample(_OnFloats, op=("grid_sampler", "grid_sampler_nhwc"), priority=-1):
    """Each thread reads up to four channels at one point. With channels first, each plane is an image of its own."""

    def record(self, commands: PortableEngines, x: View, grid: View, out: View) -> None:
        is_last = self.param.op == "grid_sampler_nhwc"
        param = self.param.planar if is_last else self.param
        planes, space, channels = (1, x.shape[1:-1], x.shape[-1]) if is_last else (x.shape[1], x.shape[2:], 1)
        vector = _vector(channels)
        macros = {"AXES": len(space), "TAPS": _TAPS[param.mode], "PADDING": _PADDINGS.index(param.padding)}
        commands.launch_portable(
            PortableLaunch(
                "grid_sample",
                groups_for(out.size // vector),
                {"x": x, "grid": grid},
                {"out": out},
                {"count": out.size // vector, "space": space, "margin": 0.0 if param.align_corners else 0.5},
                {"vectors": channels // vector, "points": math.prod(grid.shape[1:-1]), "planes": planes},
                macros | {"VECTOR": vector},
            )
        )


class DeformConv(deformable.DeformConv, _OnFloats):
    """`deformed_patches`, and then a 1x1 convolution."""


class DeformedPatches(_OnFloats, op="deformed_patches"):
    """Each thread reads up to four channels for one tap of one window."""

    def record(self, commands: PortableEngines, x: View, offsets: View, *views: View) -> None:
        (*mask, out), layer, window = views, self.param.layer, self.param.window
        channels = x.shape[3]
        vector = _vector(channels // layer.groups, channels // layer.offset_groups)
        numbers = {"count": out.size // vector, "space": x.shape[1:3], "channels": channels}
        numbers |= {"strides": layer.strides, "dilations": layer.dilations, "pads": layer.pads_before}
        divisors: dict[str, Dim] = {"taps": math.prod(window), "window_width": window[1]}
        divisors["vectors"] = channels // layer.groups // vector
        divisors |= {"groups": layer.groups, "rows": out.shape[1], "columns": out.shape[2]}
        commands.launch_portable(
            PortableLaunch(
                "deformed_patches",
                groups_for(out.size // vector),
                {"x": x, "offsets": offsets, **dict(zip(["mask"], mask))},
                {"out": out},
                numbers | {"offset_groups": layer.offset_groups},
                divisors | {"offset_channels": channels // layer.offset_groups},
                {"VECTOR": vector, "HAS_MASK": bool(mask)},
            )
        )
