"""Rules that spare NCHW images their transposes: at a network's first convolution, and at a lone resize."""

from __future__ import annotations

import attrs
import numpy as np

from lite_core import ops
from lite_core.compile.layouts import TO_FIRST
from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.ops.expansion import Builder, V
from lite_core.toolkit.images import TO_LAST, planar_input
from lite_core.types import TensorType


@attrs.frozen(eq=False, repr=False)
class PlanarConvParam(ops.ConvParam):
    """A channels-last convolution that reads its input channels-first."""

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        return super().infer(x.with_shape(x.shape[axis] for axis in TO_LAST), weight, bias)

    def reference(self, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
        return super().reference(x.transpose(TO_LAST), *weights)

    def expand(self, builder: Builder[V], *inputs: V) -> V:
        conv = ops.ConvParam(**attrs.asdict(self, recurse=False))
        return builder.apply(conv, builder.transpose(inputs[0], TO_LAST), *inputs[1:])


@for_ops("conv2d")
def read_planar_input(b: Rewriter, node: Node) -> Value | None:
    """A convolution of so few channels gathers single elements in either layout."""
    x = planar_input(b, node)
    return x and b.apply(PlanarConvParam(**attrs.asdict(node.param, recurse=False)), x, *node.inputs[1:])


@for_ops("transpose")
def resize_planes(b: Rewriter, node: Node) -> Value | None:
    """A resize with no neighbour to cancel its transposes takes each plane as an image."""
    resize = b.producer(node.inputs[0], "resize")
    source = resize and b.producer(resize.inputs[0], "transpose", shared=True)
    if not (resize and source and resize.param.channels_last):
        return None
    if (source.param.perm, node.param.perm) != (TO_LAST, TO_FIRST):
        return None
    batch, channels, *size = source.inputs[0].shape
    planes = b.reshape(source.inputs[0], (batch * channels, *size, 1))
    return b.reshape(b.apply(resize.param, planes), node.output.shape)
