"""A pass for DenseNet-style blocks, in which each concat repeats the inputs of the previous one and adds more."""

from __future__ import annotations

from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.matching import for_ops


def extend_concats(graph: Graph, target: str) -> None:
    """Let a concat start from the result of an earlier one with the same leading inputs. Each input costs a launch."""
    earlier: dict[tuple[int, tuple[Value, ...]], Value] = {}

    @for_ops("concat")
    def extend(b: Rewriter, node: Node) -> Value | None:
        axis, parts = node.param.axis % node.output.rank, tuple(node.inputs)
        count = next((count for count in range(len(parts) - 1, 1, -1) if (axis, parts[:count]) in earlier), None)
        shorter = None if count is None else b.concat([earlier[axis, parts[:count]], *parts[count:]], axis)
        earlier[axis, parts] = shorter or node.output
        return shorter

    rewrite(graph, extend, target=target)
