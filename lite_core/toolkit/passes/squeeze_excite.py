"""A pass that makes one op of a squeeze-and-excite block's small layers."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.fusion import layer_of
from lite_core.types import TensorType

_DENSE_LAYERS = ("conv2d", "fused_conv2d", "fc", "fused_fc")


@attrs.frozen(eq=False, repr=False)
class ChannelGateParam(ops.Param):
    """gate[n, m] = excite(squeeze(mean(x) @ w1 + b1) @ w2 + b2), for x[n, height, width, c].

    Inputs: x, then the constants w1[c, r], b1[r], w2[r, m] and b2[m]. The activations are chains of one input.
    """

    ops = ("channel_gate",)

    squeeze: Chain | None
    excite: Chain | None

    def infer(self, x: TensorType, *weights: TensorType) -> TensorType:
        return x.with_shape((x.shape[0], weights[3].shape[0]))

    def reference(self, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
        y = x.mean((1, 2), np.float64)
        for weight, bias, activation in zip(weights[::2], weights[1::2], (self.squeeze, self.excite)):
            y = (y @ weight + bias).astype(x.dtype)
            y = activation.reference(y) if activation else y
        return y


def fuse_channel_gates(graph: Graph, target: str) -> None:
    """Run after `fuse_epilogues`, on a channels-last graph."""
    rewrite(graph, _fuse, target=target)


def _behind_reshape(b: Rewriter, value: Value, *wanted: str) -> Node | None:
    reshape = b.producer(value, "reshape")
    return b.producer(reshape.inputs[0] if reshape else value, *wanted)


def _as_dense_layer(node: Node | None) -> tuple[np.ndarray, np.ndarray, Chain | None] | None:
    """The weight[in, out], bias and activation of a layer that sees one vector per sample."""
    if node is None or node.op not in _DENSE_LAYERS:
        return None
    param, (x, *weights), activation = layer_of(node)
    if len(weights) + 1 != len(node.inputs) or not all(weight.is_constant for weight in weights):
        return None
    if x.dtype != node.output.dtype or any(size != 1 for size in (*x.shape[1:-1], *node.output.shape[1:-1])):
        return None
    weight: Any = weights[0].constant
    if isinstance(param, ops.ConvParam):
        if param.groups != 1 or weight.shape[2:] != (1, 1) or (*param.pads_before, *param.pads_after) != (0, 0, 0, 0):
            return None
        weight = weight[:, :, 0, 0].T
    return weight, weights[1].constant if weights[1:] else np.zeros(weight.shape[1], weight.dtype), activation


def _fuse(b: Rewriter, node: Node) -> Value | None:
    if (second := _as_dense_layer(node)) is None:
        return None
    inner = _behind_reshape(b, node.inputs[0], *_DENSE_LAYERS)
    if inner is None or (first := _as_dense_layer(inner)) is None:
        return None
    mean = _behind_reshape(b, inner.inputs[0], "reduce_mean")
    if mean is None or mean.inputs[0].rank != 4 or mean.param.axes != (1, 2):
        return None
    x = mean.inputs[0]
    if first[0].shape != (x.shape[3], len(second[0])):
        return None
    weights = [b.constant(array) for array in (*first[:2], *second[:2])]
    return b.reshape(b.apply(ChannelGateParam(first[2], second[2]), x, *weights), node.output.shape)
