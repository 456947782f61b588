"""Models in float16, on a target that stores it but does not compute in it."""

from __future__ import annotations

import numpy as np

from lite_core import ops
from lite_core.backend import CompositeKernel
from lite_core.graph import GraphBuilder, Node, Value

_WINDOWS = ("conv2d", "conv2d_transpose", "pool2d", "adaptive_pool2d", "resize")
LAYER_OPS = (*_WINDOWS, "fc", "matmul", "attention", "recurrent", *ops.SoftmaxParam.ops, *ops.LayerNormParam.ops)


class Widening(CompositeKernel, op=LAYER_OPS, alias="widened", priority=-2):
    """Widens the operands, and rounds the results. Subclass it with a place whose precision is float16."""

    @classmethod
    def expand(cls, builder: GraphBuilder, node: Node) -> list[Value]:
        inputs = [builder.cast(value, np.float32) if value.dtype == np.float16 else value for value in node.inputs]
        results = builder.apply_all(node.param, *inputs)
        return [builder.cast(result, output.dtype) for result, output in zip(results, node.outputs)]
