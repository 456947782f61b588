"""Counting the arithmetic in a model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

import attrs

from lite_core import ops
from lite_core.graph.ir import Graph, Node, Origin, Value
from lite_core.sizes import Dim
from lite_core.sizes.evaluate import Bindings, evaluate, symbols_of


def _multiply_adds(node: Node) -> list[tuple[Dim, ...]]:
    """The count as a sum of products. It is left unevaluated, since few callers ask for it."""
    param, shapes = node.param, [value.shape for value in node.inputs]
    if isinstance(param, ops.ConvParam | ops.QuantisedConvParam):
        return [(*node.output.shape, *shapes[1][1:])]
    if isinstance(param, ops.ConvTransposeParam):
        return [(*shapes[0], *shapes[1][1:])]
    if isinstance(param, ops.FcParam | ops.QuantisedFcParam | ops.MatmulParam):
        return [(*node.output.shape, shapes[0][-2 if getattr(param, "transpose_x", False) else -1])]
    if isinstance(param, ops.AttentionParam):
        return [(*shape, shapes[1][2]) for shape in (shapes[0], node.output.shape)]
    if isinstance(param, ops.QuantisedAttentionParam):
        return [(*shape, shapes[3][2]) for shape in (shapes[0], node.output.shape)]
    if node.op in ("recurrent", "search_grnn"):
        return [(shapes[0][0], *shape) for shape in shapes[1 : 2 if node.op == "recurrent" else 3]]
    return [(*shapes[0], shapes[1][1])] if isinstance(param, ops.QuantisedLstmParam) else []


def _weights(node: Node) -> Iterator[tuple[Value, int]]:
    """The node's float or quantised weights, each with how many it holds. Scales and zero points are none."""
    inputs = node.inputs
    if isinstance(node.param, ops.QuantisedConvParam | ops.QuantisedFcParam):
        bits = node.param.format.bits if isinstance(node.param, ops.QuantisedFcParam) else 8
        if inputs[1].is_constant:
            yield inputs[1], inputs[1].type.size * 8 // bits
        inputs = inputs[4:]
    elif node.param.quantised_operand is not None:
        return
    kinds = "fiu" if node.op == "gather" and inputs[0].dtype.itemsize == 1 else "f"  # a quantised embedding
    yield from ((value, value.type.size) for value in inputs if value.is_constant and value.dtype.kind in kinds)


@attrs.define(init=False, eq=False, repr=False)
class ModelCost:
    """A model's parameter count, and the FLOPs of its convolutions, matrix products and recurrent layers."""

    parameters: int
    _terms: list[tuple[Origin, tuple[Dim, ...]]]

    def __init__(self, model_graph: Graph) -> None:
        nodes = [node for graph in model_graph.walk() for node in graph.nodes]
        self.parameters = sum(dict(pair for node in nodes for pair in _weights(node)).values())
        self._terms = [
            (node.origins[0] if node.origins else Origin(node.op), term)
            for node in nodes
            for term in _multiply_adds(node)
        ]

    def flops(self, sizes: Bindings) -> Counter[Origin]:
        """Two per multiply-add. A loop's body counts once, and a layer whose size is not known counts nothing."""
        flops: Counter[Origin] = Counter()
        known = dict(sizes)
        for origin, factors in self._terms:
            if symbols_of(factors) <= known.keys():
                flops[origin] += 2 * math.prod(evaluate(factor, known) for factor in factors)
        return flops
