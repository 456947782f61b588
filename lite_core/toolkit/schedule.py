"""Which nodes of a graph could run side by side."""

from __future__ import annotations

from lite_core.graph import Node

__all__ = ["depths"]

_LONGEST_ADVANCE = 64


def depths(nodes: list[Node]) -> dict[Node | None, int]:
    """For each node, how many others must run before it, one after another. Reshapes are free."""
    depth: dict[Node | None, int] = {}
    for position, node in enumerate(nodes):
        ready = max((depth.get(value.producer, 0) for value in node.inputs), default=0)
        depth[node] = ready + (node.op != "reshape")
        # A result that is made far too early holds its memory all that time.
        if position >= _LONGEST_ADVANCE:
            depth[node] = max(depth[node], depth[nodes[position - _LONGEST_ADVANCE]])
    return depth
