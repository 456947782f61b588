"""A rule that fuses the layers which compute a squeeze-and-excite block's channel scale."""

from __future__ import annotations

import numpy as np

from lite_core import ops
from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.fusion import ChannelScaleParam, layer_of

_DENSE_LAYERS = ("conv2d", "fused_conv2d", "fc", "fused_fc")


def _behind_reshape(b: Rewriter, value: Value, *wanted: str) -> Node | None:
    reshape = b.producer(value, "reshape")
    return b.producer(reshape.inputs[0] if reshape else value, *wanted)


def _as_dense_layer(node: Node) -> tuple[np.ndarray, np.ndarray, Chain | None] | None:
    """The weight[in, out], bias and activation of a layer that sees one vector per sample."""
    param, (x, *weights), activation = layer_of(node)
    if len(weights) + 1 != len(node.inputs) or not all(weight.is_constant for weight in weights):
        return None
    if x.dtype != node.output.dtype or any(size != 1 for size in (*x.shape[1:-1], *node.output.shape[1:-1])):
        return None
    weight = weights[0].constant
    if isinstance(param, ops.ConvParam):
        if param.groups != 1 or weight.shape[2:] != (1, 1) or (*param.pads_before, *param.pads_after) != (0, 0, 0, 0):
            return None
        weight = weight[:, :, 0, 0].T
    return weight, weights[1].constant if weights[1:] else np.zeros(weight.shape[1], weight.dtype), activation


@for_ops(*_DENSE_LAYERS)
def fuse_channel_scale(b: Rewriter, node: Node) -> Value | None:
    """Run after `fuse_epilogues`, on a channels-last graph."""
    inner = _behind_reshape(b, node.inputs[0], *_DENSE_LAYERS)
    mean = inner and _behind_reshape(b, inner.inputs[0], "reduce_mean")
    if inner is None or mean is None or mean.inputs[0].rank != 4 or mean.param.axes != (1, 2):
        return None
    if (first := _as_dense_layer(inner)) is None or (second := _as_dense_layer(node)) is None:
        return None
    x = mean.inputs[0]
    if first[0].shape != (x.shape[3], len(second[0])):
        return None
    weights = [b.constant(array) for array in (*first[:2], *second[:2])]
    param = ChannelScaleParam(first[2], second[2], all(layer.op.endswith("conv2d") for layer in (inner, node)))
    return b.reshape(b.apply(param, x, *weights), node.output.shape)
