"""Computing a float16 model in float32, so that no value between its inputs and its outputs overflows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lite_core.graph import Graph, GraphBuilder, Node, Value
from lite_core.graph.float16 import DATA_MOVEMENT_OPS, computes_in_float32, is_float16, unrounded
from lite_core.graph.matching import feeds_only
from lite_core.graph.uses import set_input
from lite_core.types import ArrayType, TensorType

KeepsFloat16 = Callable[[Node], bool]


def upcast_float16(model_graph: Graph, keeps_float16: KeepsFloat16) -> None:
    """The model's inputs and outputs keep their types, and so do the nodes that `keeps_float16` picks."""
    nodes = [node for graph in model_graph.walk() for node in graph.nodes]
    if np.dtype(np.float16) in {value.type.dtype for node in nodes for value in (*node.inputs, *node.outputs)}:
        _Upcaster(model_graph, keeps_float16).run(has_float32_ports=False)


class _Upcaster:
    """Changes types in place, since building a node anew would give its data-dependent axes other symbols."""

    def __init__(self, graph: Graph, keeps_float16: KeepsFloat16) -> None:
        self._graph, self._keeps_float16 = graph, keeps_float16
        self._builder = GraphBuilder(graph)
        self._upcast: set[Value] = set()  # float16 in the model, and float32 here
        self._before_cast: dict[Value, Value] = {}
        self._converted: dict[Value, Value] = {}

    def run(self, *, has_float32_ports: bool) -> None:
        graph = self._graph
        if has_float32_ports:
            self._retype(graph.inputs)
        nodes, graph.nodes = graph.nodes, []
        for node in nodes:
            self._visit(node)
            graph.nodes.append(node)
        self._convert_inputs(graph.result, to_float32=has_float32_ports)

    def _visit(self, node: Node) -> None:
        if node.op == "cast":
            # As in ONNX Runtime on a CPU, a cast to float16 rounds only what is then cast back.
            [source] = node.inputs
            if is_float16(node.output.type):
                self._before_cast[node.output] = source
            return
        if not node.bodies and not any(is_float16(value.type) or value in self._upcast for value in node.inputs):
            return
        in_float32 = self._runs_in_float32(node)
        self._convert_inputs(node, to_float32=in_float32)
        for body in node.bodies:
            _Upcaster(body, self._keeps_float16).run(has_float32_ports=in_float32)
        if in_float32:
            self._retype(list(node.outputs))

    def _runs_in_float32(self, node: Node) -> bool:
        if self._is_kept(node):
            return False
        if node.bodies:
            ports = (value for body in node.bodies for value in (*body.inputs, *body.outputs))
            return all(isinstance(v.type, TensorType | ArrayType) for v in (*node.inputs, *node.outputs, *ports))
        if node.param.is_control or node.op in ("reserve", "write_slice"):  # a cast would copy the whole buffer
            return False
        if node.op in DATA_MOVEMENT_OPS and not self._upcast.isdisjoint(node.inputs):
            return True
        if node.op in DATA_MOVEMENT_OPS and not self._before_cast.keys().isdisjoint(node.inputs):
            return not feeds_only(node.output, "cast", DATA_MOVEMENT_OPS)
        return computes_in_float32(node.param, node.inputs)

    def _is_kept(self, node: Node) -> bool:
        """Whether the node stays float16. Kernels are shown its inputs with the types that the model declares."""
        declared = [_as_declared(value) if value in self._upcast else value for value in node.inputs]
        actual, node.inputs = node.inputs, declared
        try:
            return self._keeps_float16(node)
        finally:
            node.inputs = actual

    def _retype(self, values: list[Value]) -> None:
        for value in values:
            if is_float16(value.type):
                value.type = TensorType(np.float32, value.shape)
                self._upcast.add(value)

    def _convert_inputs(self, node: Node, *, to_float32: bool) -> None:
        for position, value in enumerate(node.inputs):
            if not (is_float16(value.type) if to_float32 else value in self._upcast):
                continue
            if value not in self._converted:
                self._builder.origins = node.origins or (value.producer.origins if value.producer else ())
                self._converted[value] = (
                    self._as_float32(value) if to_float32 else self._builder.cast(value, np.float16)
                )
            set_input(node, position, self._converted[value])

    def _as_float32(self, value: Value) -> Value:
        if value.is_constant:
            return self._builder.constant(unrounded(value))
        return self._builder.cast(self._before_cast.get(value, value), np.float32)


def _as_declared(value: Value) -> Value:
    return Value(TensorType(np.float16, value.shape), value.graph, value.producer)
