"""A pass that does the same linear algebra with less work. Run it on a channels-last graph, before fusion."""

from __future__ import annotations

import numpy as np

from lite_core.graph import Graph, Node, Rewriter, Value, numerics, rewrite
from lite_core.graph.matching import for_ops
from lite_core.sizes import same


def simplify_layers(graph: Graph, target: str) -> None:
    """Merge linear convolutions, and move them to where the image is smaller."""
    rewrite(graph, _average_before_pointwise, _pointwise_before_upsampling, merge_convolutions, target=target)


def _is_dense(node: Node) -> bool:
    """Whether the node is a channels-last convolution with one group and constant weights."""
    if node.op != "conv2d" or not node.param.channels_last or node.param.groups != 1:
        return False
    return node.output.dtype != np.float16 and all(value.is_constant for value in node.inputs[1:])


def _is_padded(node: Node) -> bool:
    return not all(same(pad, 0) for pad in (*node.param.pads_before, *node.param.pads_after))


def _is_pointwise(node: Node) -> bool:
    """Whether each output pixel is an affine function of the same input pixel."""
    return _is_dense(node) and (*node.inputs[1].shape[2:], *node.param.strides) == (1, 1, 1, 1) and not _is_padded(node)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """BLAS would wake its threads, which then spin beside the first call. Only a large product is worth that."""
    return np.einsum("ik,kj->ij", a, b) if len(a) * b.size <= 1 << 25 else a @ b


def _bias(node: Node) -> np.ndarray:
    weight, *bias = (value.constant for value in node.inputs[1:])
    return bias[0] if bias else np.zeros(len(weight), weight.dtype)


@for_ops("reduce_mean")
def _average_before_pointwise(b: Rewriter, node: Node) -> Value | None:
    """Average the input of a 1x1 convolution that adds channels, so that its larger result is read once less."""
    if (node.param.axes, node.param.keep_dims) != ((1, 2), True):
        return None
    layer = b.producer(node.inputs[0], shared=True)
    if layer is None or not _is_pointwise(layer) or layer.inputs[1].shape[1] > layer.inputs[1].shape[0]:
        return None
    if not numerics.is_inexact(layer.output) or not b.sensitivity.may_round(node.output, node.output):
        return None  # an exact layer may subtract a large offset, and a mean before it would lose digits
    return b.apply(layer.param, b.apply(node.param, layer.inputs[0]), *layer.inputs[1:])


@for_ops("conv2d")
def _pointwise_before_upsampling(b: Rewriter, node: Node) -> Value | None:
    """A resize takes weighted means of pixels, so a 1x1 convolution can go first, on fewer of them."""
    resize = b.producer(node.inputs[0], "resize")
    if resize is None or not _is_pointwise(node):
        return None
    if node.output.shape[3] > resize.output.shape[3] or not numerics.is_inexact(node.output):
        return None
    ratios = [new // old for old, new in zip(resize.inputs[0].shape[1:3], resize.output.shape[1:3])]
    is_upsampling = all(isinstance(ratio, int) and ratio >= 2 for ratio in ratios)
    if not is_upsampling or not b.sensitivity.may_round(node.output, node.output):
        return None
    return b.apply(resize.param, b.apply(node.param, resize.inputs[0], *node.inputs[1:]))


@for_ops("conv2d")
def merge_convolutions(b: Rewriter, node: Node, growth: float = 1) -> Value | None:
    """Merge two consecutive convolutions if either is 1x1, unless that makes over `growth` times as many weights."""
    inner = b.producer(node.inputs[0], "conv2d")
    if not (inner and _is_dense(node) and _is_dense(inner)) or not b.sensitivity.may_round(node.output, node.output):
        return None
    if not numerics.is_inexact(inner.output) or not numerics.is_small_shift(_bias(inner)):
        return None
    first, second = inner.inputs[1].constant, node.inputs[1].constant
    if _is_pointwise(node):
        param, size = inner.param, len(second) * first[0].size
    elif _is_pointwise(inner) and not (_is_padded(node) and _bias(inner).any()):  # or padding would get that bias
        param, size = node.param, second[:, 0].size * first.shape[1]
    else:
        return None
    if size >= growth * (first.size + second.size):
        return None
    if not all(numerics.is_in_range(weight, weight.dtype) for weight in (first, second)):
        return None
    if _is_pointwise(node):
        by_output = _product(second[:, :, 0, 0], first.reshape(len(first), -1))
        weight = by_output.reshape(len(second), *first.shape[1:])
    else:
        # As one small product per output channel, since a large one would wake BLAS's threads, which then spin.
        by_tap = first[:, :, 0, 0].T @ second.reshape(*second.shape[:2], -1)
        weight = by_tap.reshape(len(second), -1, *second.shape[2:])
    if not numerics.is_in_range(weight, weight.dtype):
        return None
    bias = _bias(node) + second.sum((2, 3)) @ _bias(inner)
    return b.apply(param, inner.inputs[0], b.constant(weight), b.constant(bias))
