"""Replacing the nodes that a `RegionKernel` has claimed by one node for each region."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.backend.regions import Region, RegionKernel, RegionParam
from lite_core.compile.partition import partition
from lite_core.graph import Graph, Node, Value
from lite_core.graph.rewrite import copy_nodes
from lite_core.graph.uses import detach


def form_regions(graph: Graph) -> None:
    kernels = {node.kernel for node in graph.nodes}
    takers = {kernel for kernel in kernels if kernel is not None and issubclass(kernel, RegionKernel)}
    if takers:
        parts = partition(graph, lambda node: (node.target, node.kernel) if node.kernel in takers else None)
        graph.nodes = [_region_node(nodes) if nodes[0].kernel in takers else nodes[0] for nodes in parts]


def _region_node(nodes: Sequence[Node]) -> Node:
    inside = set(nodes)
    operands = dict.fromkeys(value for node in nodes for value in node.inputs if value.producer not in inside)
    inputs = sorted(operands, key=lambda value: value.is_constant)
    # A size that depends on data is read from the shape of a result, even of one that nothing else reads.
    outputs = [y for node in nodes for y in node.outputs if node.defines or not inside.issuperset(y.users)]
    defines = tuple(size for node in nodes for size in node.defines)
    symbols = set().union(*(node.symbols() for node in nodes)).difference(defines)
    region = Region(_extracted(nodes, inputs, outputs), sorted(symbols, key=lambda size: size.serial))
    origins = tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))
    whole = Node(RegionParam(region, tuple(region.symbols)), inputs, origins)
    whole.outputs, whole.defines = tuple(outputs), defines
    whole.target, whole.kernel = nodes[0].target, nodes[0].kernel
    for node in nodes:
        detach(node)
    for value in outputs:
        value.producer = whole
    return whole


def _extracted(nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    graph = Graph()
    graph.inputs = [Value(value.type, graph) for value in inputs]
    copy_nodes(nodes, outputs, graph, dict(zip(inputs, graph.inputs)))
    return graph
