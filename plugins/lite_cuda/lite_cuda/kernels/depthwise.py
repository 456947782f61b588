"""Depthwise convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import ceil_div, static
from lite_core.toolkit.fusion import layer_of
from lite_core.toolkit.gpu import PlanarConvParam
from lite_core.toolkit.layers import Epilogue, LayerKernel
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels.base import FloatKernel, epilogue_code, window_constants
from lite_cuda.launches import Variant, exceeds, widest_vector

_MOST_TAPS = 81


class DepthwiseConv(LayerKernel, FloatKernel, op=("conv2d", "fused_conv2d"), alias="depthwise"):
    """Each thread computes a small tile of pixels, and keeps the weights in registers."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        layer, (_, *weights), _ = layer_of(node)
        if not all(weight.is_constant for weight in weights):
            return "the weights are not constants"
        if weights[0].shape[:2] != (layer.groups, 1) or isinstance(layer, PlanarConvParam):
            return "takes one channel per group"
        if math.prod(weights[0].shape[2:]) > _MOST_TAPS or max(layer.strides) > 4:
            return "the window or the stride is too large"
        return super().refuses(node)

    def prepare(self) -> None:
        weight, *bias = (value.constant for value in self.layer_inputs[1:])
        self._weights = self.constant(np.reshape(weight, (self.layer.groups, -1)).T)
        self._bias = self.constant(bias[0] if bias else np.zeros(self.layer.groups))

    def record_layer(
        self, commands: CudaCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None
    ) -> None:
        layer, x, window = self.layer, inputs[0], [*map(static, inputs[1].shape[2:])]
        batch, height, width, channels = out.shape
        taps = math.prod(window)
        vector = widest_vector([channels], 4 if taps <= 9 else 2 if taps <= 25 else 1)
        variants, enough = [], 160 * self.device.chip.multiprocessors * vector / self.layer.groups
        for tile in ((2, 4) if 9 < taps <= 49 else (2, 2), (1, 2)):
            down, across = (1 if dilation > 1 else size for size, dilation in zip(tile, layer.dilations))
            count = batch * ceil_div(height, down) * ceil_div(width, across) * (channels // vector)
            fills_the_chip = exceeds(batch * height * width, enough * down * across)
            variants.append(Variant(ceil_div(count, 128), 128, {"TILE_Y": down, "TILE_X": across}, when=fills_the_chip))
        code, arguments = epilogue_code(epilogue, out, channels)
        arguments |= {"x": x, "weights": self._weights, "bias": self._bias, "batch": batch}
        arguments |= {"height": x.shape[1], "width": x.shape[2], "out_height": height, "out_width": width}
        arguments |= {"pad_y": layer.pads_before[0], "pad_x": layer.pads_before[1]}
        constants = {"VECTOR": vector, **window_constants(window, layer.strides, layer.dilations)}
        commands.launch("depthwise", variants, constants, arguments, code)
