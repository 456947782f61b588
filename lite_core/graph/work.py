"""Counting the arithmetic in a model."""

from __future__ import annotations

import math
from collections import Counter

from lite_core import ops
from lite_core.graph.ir import Graph, Node, Origin
from lite_core.sizes import Dim
from lite_core.sizes.evaluate import Bindings, evaluate, symbols_of


def _multiply_adds(node: Node) -> Dim:
    param = node.param
    if isinstance(param, ops.ConvParam | ops.ConvTransposeParam):
        image = node.output if isinstance(param, ops.ConvParam) else node.inputs[0]
        return image.type.size * math.prod(node.inputs[1].shape[1:])
    if isinstance(param, ops.FcParam | ops.MatmulParam):
        return node.output.type.size * node.inputs[0].shape[-2 if getattr(param, "transpose_x", False) else -1]
    if isinstance(param, ops.AttentionParam):
        return (node.inputs[0].type.size + node.output.type.size) * node.inputs[1].shape[2]
    if node.op == "recurrent":
        return node.inputs[0].shape[0] * node.inputs[1].type.size
    if node.op == "search_grnn":
        return node.inputs[0].shape[0] * (node.inputs[1].type.size + node.inputs[2].type.size)
    return 0


class Work:
    """The weights of a graph, and the arithmetic of its convolutions, products and recurrences."""

    def __init__(self, model_graph: Graph) -> None:
        nodes = [node for graph in model_graph.walk() for node in graph.nodes]
        constants = {value for node in nodes for value in node.inputs if value.is_constant}
        self.parameters: int = sum(value.constant.size for value in constants if value.dtype.kind == "f")
        counts = ((node.origins[0] if node.origins else Origin(node.op), _multiply_adds(node)) for node in nodes)
        self._layers = [(origin, count) for origin, count in counts if count != 0]

    def flops(self, sizes: Bindings) -> Counter[Origin]:
        """Two per multiply-add. A loop's body counts once, and a layer whose size is not known counts nothing."""
        flops: Counter[Origin] = Counter()
        known = dict(sizes)
        for origin, count in self._layers:
            if symbols_of([count]) <= known.keys():
                flops[origin] += 2 * evaluate(count, known)
        return flops
