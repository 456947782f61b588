"""A pass that spares a network's first convolution the transpose of its input."""

from __future__ import annotations

import attrs
import numpy as np

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.toolkit.passes.channels_last import TO_LAST
from lite_core.types import TensorType

_MOST_PLANES = 4


@attrs.frozen(eq=False, repr=False)
class PlanarConvParam(ops.ConvParam):
    """A channels-last convolution that reads its input channels-first."""

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        return super().infer(x.with_shape(x.shape[axis] for axis in TO_LAST), weight, bias)

    def reference(self, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
        return super().reference(x.transpose(TO_LAST), *weights)


def read_planes(graph: Graph, target: str) -> None:
    """A convolution of a few channels gathers single elements anyway. Run it just before `fuse`."""
    rewrite(graph, _read_planes, target=target)


def _read_planes(b: Rewriter, node: Node) -> Value | None:
    if node.op != "conv2d" or not node.param.channels_last or node.param.groups != 1:
        return None
    transpose = b.producer(node.inputs[0], "transpose")
    if transpose is None or transpose.param.perm != TO_LAST or node.inputs[1].shape[1] not in range(_MOST_PLANES + 1):
        return None
    return b.apply(PlanarConvParam(**attrs.asdict(node.param, recurse=False)), transpose.inputs[0], *node.inputs[1:])
