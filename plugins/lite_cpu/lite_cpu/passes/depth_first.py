"""Fusing consecutive layers into one op. On each call, native/depth_first.c decides which of them run depth first."""

from __future__ import annotations

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.toolkit.fusion import layer_of
from lite_core.toolkit.images import planar_input
from lite_cpu.params import NO_UPSAMPLING, DepthFirstLayer, DepthFirstParam
from lite_cpu.passes.upsample_concat import LAYER_OPS, before_upsampling

_MOST_LAYERS = 64
_INTEGER_OPS = ("integer_conv2d", "fused_integer_conv2d", "integer_pool2d", "integer_elementwise")


@for_ops(*LAYER_OPS, *_INTEGER_OPS)
def fuse(b: Rewriter, node: Node) -> Value | None:
    """Append the layer to the fusion that makes its image, or else start one if it can absorb other ops."""
    if node.output.rank != 4:
        return None
    layer, (x, *others) = _as_layer(b, node)
    before = b.producer(x, *LAYER_OPS, *_INTEGER_OPS, "assemble", "fused_assemble", "layer_series")
    if before is not None and len(x.users) == 1 and not layer.is_planar:
        is_fusion = isinstance(before.param, DepthFirstParam)
        layers = before.param.layers if is_fusion else (DepthFirstLayer.plain(before.param, len(before.inputs)),)
        if len(layers) < _MOST_LAYERS:
            param = DepthFirstParam((*layers, layer), node.output.type)
            return b.apply_as(node.output.type, param, *before.inputs, *others)
    return None if [x, *others] == node.inputs else b.apply(DepthFirstParam((layer,), node.output.type), x, *others)


def _as_layer(b: Rewriter, node: Node) -> tuple[DepthFirstLayer, list[Value]]:
    """The layer and its inputs, once it absorbs a transpose of its image and upsampling of its epilogue's operands."""
    param, own, _ = layer_of(node)
    inputs, factors = list(node.inputs), [NO_UPSAMPLING] * len(node.inputs)
    for i in range(len(own), len(inputs)):
        inputs[i], factors[i] = before_upsampling(b, inputs[i])
    planar = planar_input(b, node) if param.op in ("conv2d", "integer_conv2d") else None
    return DepthFirstLayer(node.param, tuple(factors), is_planar=planar is not None), [planar or inputs[0], *inputs[1:]]
