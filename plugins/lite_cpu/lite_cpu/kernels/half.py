"""Models in float16, which the processor stores but does not compute in."""

from __future__ import annotations

import numpy as np

from lite_core import Place, ops
from lite_core.backend import CompositeKernel
from lite_core.graph import GraphBuilder, Node, Value

_WINDOWS = ("conv2d", "conv2d_transpose", "pool2d", "adaptive_pool2d", "resize")
_OTHERS = ("fc", "matmul", "attention", "recurrent", *ops.SoftmaxParam.ops, *ops.LayerNormParam.ops)


class InFloat32(CompositeKernel, op=(*_WINDOWS, *_OTHERS), place=Place("cpu", "float16"), alias="widened"):
    """Widens the operands, and rounds the results."""

    @classmethod
    def expand(cls, builder: GraphBuilder, node: Node) -> list[Value]:
        inputs = [builder.cast(value, np.float32) if value.dtype == np.float16 else value for value in node.inputs]
        return [builder.cast(value, np.float16) for value in builder.apply_all(node.param, *inputs)]
