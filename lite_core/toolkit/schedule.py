"""Which nodes of a graph could run concurrently."""

from __future__ import annotations

from lite_core.graph import Node, Value
from lite_core.types import TensorType

__all__ = ["depths"]

_LONGEST_ADVANCE = 64
_SMALL_BYTES = 32 << 10


def depths(nodes: list[Node]) -> dict[Node | None, int]:
    """Each node's depth: the length of the longest chain of nodes that ends with it, not counting reshapes."""
    depth: dict[Node | None, int] = {}
    for position, node in enumerate(nodes):
        ready = max((depth.get(value.producer, 0) for value in node.inputs), default=0)
        depth[node] = ready + (node.op != "reshape")
        # A node may not move far ahead of its position, since its result would hold memory all that time.
        if position >= _LONGEST_ADVANCE and not all(map(_is_small, node.outputs)):
            depth[node] = max(depth[node], depth[nodes[position - _LONGEST_ADVANCE]])
    return depth


def _is_small(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.is_static and value.type.nbytes <= _SMALL_BYTES
