"""Replacing a layer's weight by its bfloat16 parts, where the precision allows that and the layer gains by it."""

from __future__ import annotations

import attrs

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.matching import for_ops
from lite_core.toolkit.fusion import FusedParam, layer_of
from lite_core.toolkit.volumes import VolumesAsImages
from lite_cpu.bfloat16 import Bfloat16ConvParam, Bfloat16FcParam, as_parts
from lite_cpu.precision import Rounding


def round_weights(graph: Graph, rounding: Rounding) -> None:
    @for_ops("conv2d", "fused_conv2d", "fc", "fused_fc")
    def round_weight(b: Rewriter, node: Node) -> Value | None:
        param, (x, weight, *_), epilogue = layer_of(node)
        if not (rounding.allows(node) and weight.is_constant and _gains(param, weight.constant.shape, rounding)):
            return None
        kind, input_axis = (Bfloat16FcParam, 0) if isinstance(param, ops.FcParam) else (Bfloat16ConvParam, 1)
        channels = rounding.padded_channels(weight.constant.shape[input_axis])
        layer = FusedParam.of(kind(padded_channels=channels, **attrs.asdict(param, recurse=False)), epilogue)
        return b.apply_as(
            node.output.type, layer, x, b.constant(as_parts(weight.constant, rounding.parts)), *node.inputs[2:]
        )

    if rounding.parts:
        rewrite(graph, round_weight, target="cpu")


def lower_volumes(graph: Graph, rounding: Rounding) -> None:
    """Only 2-D layers multiply bfloat16, so a 3-D convolution that would gain by it becomes one of stacked slices."""

    @for_ops("conv3d")
    def lower(b: Rewriter, node: Node) -> Value | None:
        outputs, channels, taps, *window = node.inputs[1].constant.shape
        gains = rounding.allows(node) and _gains(node.param, (outputs, channels * taps, *window), rounding)
        return VolumesAsImages.expand(b, node) if gains else None

    if rounding.parts:
        rewrite(graph, lower, target="cpu")


def _gains(param: ops.Param, shape: tuple[int, ...], rounding: Rounding) -> bool:
    """Other kinds of layer are left alone, such as those whose weights are padded with zeros."""
    if type(param) is ops.FcParam:
        return rounding.speeds_up_layer(shape[0], shape[1], window=(), allows_winograd=False)
    if type(param) is not ops.ConvParam:
        return False
    outputs, channels, *window = shape
    allows_winograd = (*window, *param.strides[-2:], *param.dilations[-2:], param.groups) == (3, 3, 1, 1, 1, 1, 1)
    return rounding.speeds_up_layer(channels, outputs // param.groups, window, allows_winograd and channels >= 8)
