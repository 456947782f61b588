"""Enlarging an image after its transpose to channels first, as at the end of a segmentation network."""

from __future__ import annotations

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops

_LEAST_FACTOR = 3


@for_ops("transpose")
def transpose_first(b: Rewriter, node: Node) -> Value | None:
    """Transpose the small image, and resize each plane as an image of one channel. An open factor counts as large."""
    resize = b.producer(node.inputs[0], "resize")
    if resize is None or node.param.perm != (0, 3, 1, 2) or not resize.param.channels_last:
        return None
    [x] = resize.inputs
    batch, rows, columns, channels = x.shape
    factor = resize.output.shape[1] // rows
    if resize.param.mode == "nearest" or (isinstance(factor, int) and factor < _LEAST_FACTOR):
        return None
    planes = b.reshape(b.transpose(x, node.param.perm), (batch * channels, rows, columns, 1))
    return b.reshape(b.apply(resize.param, planes), node.output.shape)
