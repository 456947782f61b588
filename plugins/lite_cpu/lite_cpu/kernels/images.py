"""Kernels for images, which the passes have made channels-last."""

from __future__ import annotations

from lite_core import Param, ops
from lite_core.backend import View
from lite_core.graph import Node, Value
from lite_core.toolkit.fusion import FusedParam, layer_of
from lite_core.toolkit.volumes import VolumesAsImages
from lite_cpu.bfloat16 import ROUNDED_LAYERS
from lite_cpu.commands import CpuCommands
from lite_cpu.device import CpuDevice
from lite_cpu.integer_params import FusedIntegerParam, IntegerLayerParam
from lite_cpu.kernels.base import ANY_TYPE, FLOAT32, CpuKernel
from lite_cpu.layers.depth_first import PreparedLayers
from lite_cpu.params import DepthFirstLayer, layers_of

_LARGEST_SETTING = 1 << 16  # of strides, dilations and windows, so that their products cannot overflow in C


def _layer_precision(param: Param, device: CpuDevice) -> str:
    if isinstance(param, IntegerLayerParam | FusedIntegerParam):
        return "int8"
    layer = param.layer if isinstance(param, FusedParam) else param
    return device.precision if isinstance(layer, ROUNDED_LAYERS) else "float32"


class DepthFirstLayers(CpuKernel, op="layer_series", place=ANY_TYPE):
    """Consecutive convolutions and pools. Where it pays, they run depth first through buffers that stay in cache."""

    @classmethod
    def precision_of(cls, node: Node, device: CpuDevice) -> str:
        return " and ".join(dict.fromkeys(_layer_precision(layer.param, device) for layer in layers_of(node)))

    def prepare(self) -> None:
        x, *others = self.node.inputs
        self.layers = PreparedLayers(layers_of(self.node), x.type, others, self.at_load())

    def may_overwrite(self) -> Value | None:
        """A result that goes over its residual needs no cache lines of its own."""
        (x, *others), residual = self.node.inputs, self.layers.residual_read_once
        if residual is None or others.count(residual) > 1:
            return None
        return None if x is residual and len(layers_of(self.node)) == 1 else residual

    def record(self, commands: CpuCommands, x: View, *views: View) -> None:
        self.layers.record(commands, x, views[:-1], views[-1])


def refuses_window(node: Node) -> str | None:
    param, inputs, _ = layer_of(node)
    if not all(value.type.is_static and value.type.size for value in inputs[1:2]):
        return "the weight is empty, or its shape is open"
    settings = (*param.strides, *param.dilations, *getattr(param, "window", ()))
    return (
        f"takes strides, dilations and windows of up to {_LARGEST_SETTING}"
        if max(settings) > _LARGEST_SETTING
        else None
    )


class Convolution(DepthFirstLayers, op=("conv2d", "fused_conv2d"), place=FLOAT32):
    """An implicit GEMM, Winograd's F(4x4, 3x3), or a depthwise kernel."""

    refuses = staticmethod(refuses_window)


class VolumeConvolution(DepthFirstLayers, op=("conv3d", "fused_conv3d"), place=FLOAT32):
    """The 2-D algorithms, summed over the slices under each output slice."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        param, inputs, _ = layer_of(node)
        if not (param.channels_last and inputs[1].is_constant):
            return "takes channels-last volumes and constant weights"
        is_2d = node.op == "conv3d" and not VolumesAsImages.needs_copy(node)
        return "it is a 2-D convolution of a view" if is_2d else refuses_window(node)


class TransposedConvolution(CpuKernel, op=("conv2d_transpose", "fused_conv2d_transpose"), place=FLOAT32):
    """Records nothing itself: a pass makes it a convolution for all output phases, and a copy to interleave them."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        param = layer_of(node)[0]
        is_sparse = max(*param.strides, *param.dilations) > 64
        return "takes strides and dilations of up to 64" if is_sparse else refuses_window(node)


class Pool(DepthFirstLayers, op="pool2d", place=FLOAT32):
    """Takes a vector of channels at a time."""

    refuses = staticmethod(refuses_window)


class AdaptivePool(DepthFirstLayers, op="adaptive_pool2d", place=FLOAT32):
    """Takes a vector of channels at a time."""


class UpsampleConcat(DepthFirstLayers, op=("assemble", "fused_assemble"), place=FLOAT32):
    """Scales channels, upsamples and concatenates images in one pass over memory."""


class ChannelScale(CpuKernel, op="channel_gate", place=FLOAT32):
    """The mean of each channel, then both small layers of a squeeze-and-excite block."""

    def prepare(self) -> None:
        x, *weights = self.node.inputs
        activations = self.param.squeeze, self.param.excite
        layers = [DepthFirstLayer.plain(FusedParam.of(ops.FcParam(), chain), 3) for chain in activations]
        means = x.type.with_shape((x.shape[0], x.shape[3]))
        self.layers = PreparedLayers(layers, means, weights, self.at_load())

    def record(self, commands: CpuCommands, x: View, *views: View) -> None:
        batch, rows, columns, channels = x.shape
        means = commands.scratch((batch, channels))
        commands.reduce("reduce_mean", x.part((batch, rows * columns, channels)), means)
        self.layers.record(commands, means, views[:-1], views[-1])


class Resize(CpuKernel, op="resize", place=FLOAT32):
    """Interpolates along one axis after the other."""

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


KERNELS = (
    DepthFirstLayers,
    Convolution,
    VolumeConvolution,
    VolumesAsImages.on("cpu"),
    TransposedConvolution,
    Pool,
    AdaptivePool,
    UpsampleConcat,
    ChannelScale,
    Resize,
)
