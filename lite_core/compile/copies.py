"""Inserting an `io_copy` where neighbouring nodes lie in different memories."""

from __future__ import annotations

from collections.abc import Mapping

from lite_core import ops
from lite_core.compile.providers import Provider
from lite_core.graph import Graph, Node, Value
from lite_core.graph.uses import set_input


def insert_copies(graph: Graph, providers: Mapping[str, Provider]) -> None:
    """Copy a value once to each memory that needs it. Inputs may be anywhere, so each call moves those."""
    targets = {node.target for node in graph.nodes}
    memory_of = {name: None if providers[name or "host"].device.in_host_memory else name for name in targets}
    if not any(memory_of.values()):
        return
    copies: dict[tuple[Value, str], Value] = {}

    def copied(value: Value, target: str, alias: str) -> Value:
        key = value, target if alias == "host_to_device" else "host"
        if key not in copies:
            kernel = next((k for k in providers[target].plugin_of if k.ops == ("io_copy",) and k.alias == alias), None)
            if kernel is None:
                return value  # the step that reads it moves it
            node = Node(ops.IoCopyParam(), [value], value.producer.origins if value.producer else ())
            node.outputs, node.target, node.kernel = (Value(value.type, graph, node),), target, kernel
            graph.nodes.append(node)
            copies[key] = node.output
        return copies[key]

    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        for position, value in enumerate(node.inputs if _has_fixed_place(node) else ()):
            if value.producer is None or not _has_fixed_place(value.producer):
                continue
            source, destination = memory_of[value.producer.target], memory_of[node.target]
            if source != destination:
                moved = copied(value, source, "device_to_host") if source else value
                set_input(node, position, copied(moved, destination, "host_to_device") if destination else moved)
        graph.nodes.append(node)


def _has_fixed_place(node: Node) -> bool:
    return node.kernel is not None and not getattr(node.kernel, "moves_inputs", False)
