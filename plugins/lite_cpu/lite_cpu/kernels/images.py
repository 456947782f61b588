"""Kernels for images, which the passes have made channels-last."""

from __future__ import annotations

import numpy as np

from lite_core import TensorType, ops
from lite_core.backend import View
from lite_core.graph import Node, Value
from lite_core.toolkit.fusion import FusedParam, layer_of
from lite_cpu.commands import CpuCommands
from lite_cpu.kernels.base import FLOAT32, CpuKernel
from lite_cpu.layers.depth_first import PreparedLayers, depth_first_param
from lite_cpu.params import DepthFirstParam

_LARGEST_STEP = 1 << 16  # so that no product of them can overflow in C


class DepthFirstLayers(CpuKernel, op="layer_series", place=FLOAT32):
    """Convolutions and pools in a row. Where it pays, they run depth first through buffers that stay in cache."""

    def prepare(self) -> None:
        param = self.param
        if not isinstance(param, DepthFirstParam):
            param = depth_first_param(param, inputs=len(self.node.inputs), shape=self.node.output.shape)
        self.layers = PreparedLayers(param, self.node.inputs, self.at_load())

    def record(self, commands: CpuCommands, *views: View) -> None:
        self.layers.record(commands, views[:-1], views[-1])


def _refuses_window(node: Node) -> str | None:
    param, inputs, _ = layer_of(node)
    if not all(value.type.is_static and value.type.size for value in inputs[1:2]):
        return "the weight is empty, or its shape is open"
    steps = (*param.strides, *param.dilations, *getattr(param, "window", ()))
    return f"takes strides, dilations and windows of up to {_LARGEST_STEP}" if max(steps) > _LARGEST_STEP else None


class Convolution(DepthFirstLayers, op=("conv2d", "fused_conv2d")):
    """A packed matrix product over the window's taps, Winograd's F(4x4, 3x3), or a depthwise kernel."""

    refuses = staticmethod(_refuses_window)


class TransposedConvolution(CpuKernel, op=("conv2d_transpose", "fused_conv2d_transpose"), place=FLOAT32):
    """Records nothing itself: a pass makes it a convolution for all output phases, and a copy that weaves them."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        param = layer_of(node)[0]
        is_sparse = max(*param.strides, *param.dilations) > 64
        return "takes strides and dilations of up to 64" if is_sparse else _refuses_window(node)


class Pool(DepthFirstLayers, op="pool2d"):
    """Takes a vector of channels at a time."""

    refuses = staticmethod(_refuses_window)


class AdaptivePool(DepthFirstLayers, op="adaptive_pool2d"):
    """Takes a vector of channels at a time."""


class UpsampleConcat(DepthFirstLayers, op="assemble"):
    """Gates, enlarges and joins images in one pass."""


class ChannelGate(CpuKernel, op="channel_gate", place=FLOAT32):
    """The mean of each channel, then both small layers of a squeeze-and-excite block."""

    def prepare(self) -> None:
        x, *weights = self.node.inputs
        layers = [
            ops.FcParam() if activation is None else FusedParam(ops.FcParam(), activation, op="fused_fc")
            for activation in (self.param.squeeze, self.param.excite)
        ]
        means = Value(TensorType(np.float32, (x.shape[0], x.shape[3])), None)
        param = depth_first_param(*layers, inputs=3, shape=self.node.output.shape)
        self.layers = PreparedLayers(param, [means, *weights], self.at_load())

    def record(self, commands: CpuCommands, x: View, *views: View) -> None:
        batch, rows, columns, channels = x.shape
        means = commands.scratch((batch, channels))
        commands.reduce("reduce_mean", x.part((batch, rows * columns, channels)), means)
        self.layers.record(commands, [means, *views[:-1]], views[-1])


class Resize(CpuKernel, op="resize", place=FLOAT32):
    """Blends input rows into one, then blends along it."""

    def record(self, commands: CpuCommands, x: View, out: View) -> None:
        down, across = self.param.axes
        rows, columns = ((n, a.size, a.step, a.start, a.denominator) for n, a in zip(x.shape[1:], (down, across)))
        shifts = {"rounds_position": True, "row_shift": down.shift, "column_shift": across.shift}
        commands.add(
            "resize",
            x=x,
            out=out,
            batch=x.shape[0],
            channels=x.shape[3],
            rows=rows,
            columns=columns,
            taps={"nearest": 1, "linear": 2, "cubic": 4}[self.param.mode],
            rounds_ratio=self.param.rounded_ratio and self.param.mode == "nearest",
            cubic_coefficient=self.param.cubic_coefficient,
            **(shifts if self.param.rounded_position and self.param.mode == "nearest" else {}),
        )


class GridSample(CpuKernel, op="grid_sampler", place=FLOAT32):
    """Blends four pixels for each point, between two transposes."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        x, grid = node.inputs
        is_usual = (x.rank, grid.dtype, node.param.mode) == (
            4,
            x.dtype,
            "linear",
        ) and node.param.padding != "reflection"
        return None if is_usual else "takes bilinear samples of images, with zero or border padding"

    def record(self, commands: CpuCommands, x: View, grid: View, out: View) -> None:
        (batch, channels, rows, columns), points = x.shape, out.shape[2] * out.shape[3]
        samples = commands.scratch((batch, points, channels))
        commands.add(
            "grid_sample",
            x=commands.transposed(x, (0, 2, 3, 1)),
            grid=grid,
            out=samples,
            batch=batch,
            rows=rows,
            columns=columns,
            channels=channels,
            points=points,
            aligns_corners=self.param.align_corners,
            clamps=self.param.padding == "border",
        )
        commands.strided_copy((batch, channels, points), samples, (points * channels, 1, channels), out)


KERNELS = (
    DepthFirstLayers,
    Convolution,
    TransposedConvolution,
    Pool,
    AdaptivePool,
    UpsampleConcat,
    ChannelGate,
    Resize,
    GridSample,
)
