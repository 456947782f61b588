"""Computing a float16 model in float32, so that no value between its inputs and its outputs overflows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lite_core.graph import Graph, GraphBuilder, Node, Value
from lite_core.graph.float16 import MOVING_OPS, computes_wide, is_half, unrounded
from lite_core.graph.matching import feeds_only
from lite_core.types import ArrayType, TensorType

KeepsFloat16 = Callable[[Node], bool]


def widen(model_graph: Graph, keeps_float16: KeepsFloat16) -> None:
    """The model's inputs and outputs keep their types, and so do the nodes that `keeps_float16` picks."""
    values = (value for graph in model_graph.walk() for node in graph.nodes for value in (*node.inputs, *node.outputs))
    if any(is_half(value.type) for value in values):
        _Widener(model_graph, keeps_float16).run(has_wide_ports=False)


class _Widener:
    """Changes types in place, since building a node anew would give its data-dependent axes other symbols."""

    def __init__(self, graph: Graph, keeps_float16: KeepsFloat16) -> None:
        self._graph, self._keeps_float16 = graph, keeps_float16
        self._builder = GraphBuilder(graph)
        self._widened: set[Value] = set()  # float16 in the model, and float32 here
        self._before_cast: dict[Value, Value] = {}
        self._converted: dict[Value, Value] = {}

    def run(self, *, has_wide_ports: bool) -> None:
        graph = self._graph
        if has_wide_ports:
            self._retype(graph.inputs)
        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            self._visit(node)
            graph.nodes.append(node)
        self._convert_inputs(graph.result, to_wide=has_wide_ports)

    def _visit(self, node: Node) -> None:
        if node.op == "cast":
            # As in ONNX Runtime on a CPU, a cast to float16 rounds only what is then cast back.
            [source] = node.inputs
            if is_half(node.output.type):
                self._before_cast[node.output] = source
            return
        if not node.bodies and not any(is_half(value.type) or value in self._widened for value in node.inputs):
            return
        is_wide = self._runs_wide(node)
        self._convert_inputs(node, to_wide=is_wide)
        for body in node.bodies:
            _Widener(body, self._keeps_float16).run(has_wide_ports=is_wide)
        if is_wide:
            self._retype(list(node.outputs))

    def _runs_wide(self, node: Node) -> bool:
        if self._is_kept(node):
            return False
        if node.bodies:
            ports = (value for body in node.bodies for value in (*body.inputs, *body.outputs))
            return all(isinstance(v.type, TensorType | ArrayType) for v in (*node.inputs, *node.outputs, *ports))
        if node.param.is_control:
            return False
        if node.op in MOVING_OPS and not self._widened.isdisjoint(node.inputs):
            return True
        if node.op in MOVING_OPS and not self._before_cast.keys().isdisjoint(node.inputs):
            return not feeds_only(node.output, "cast", MOVING_OPS)
        return computes_wide(node.param, node.inputs)

    def _is_kept(self, node: Node) -> bool:
        """Kernels are asked about the node as the model has it."""
        declared = [_as_declared(value) if value in self._widened else value for value in node.inputs]
        actual, node.inputs = node.inputs, declared
        try:
            return self._keeps_float16(node)
        finally:
            node.inputs = actual

    def _retype(self, values: list[Value]) -> None:
        for value in values:
            if is_half(value.type):
                value.type = TensorType(np.float32, value.shape)
                self._widened.add(value)

    def _convert_inputs(self, node: Node, *, to_wide: bool) -> None:
        for position, value in enumerate(node.inputs):
            if not (is_half(value.type) if to_wide else value in self._widened):
                continue
            if value not in self._converted:
                self._builder.origins = node.origins or (value.producer.origins if value.producer else ())
                self._converted[value] = self._wide(value) if to_wide else self._builder.cast(value, np.float16)
            node.inputs[position] = converted = self._converted[value]
            if not value.is_constant:
                value.users.remove(node)
            if not converted.is_constant:
                converted.users.append(node)

    def _wide(self, value: Value) -> Value:
        if value.is_constant:
            return self._builder.constant(unrounded(value))
        return self._builder.cast(self._before_cast.get(value, value), np.float32)


def _as_declared(value: Value) -> Value:
    return Value(TensorType(np.float16, value.shape), value.graph, value.producer)
