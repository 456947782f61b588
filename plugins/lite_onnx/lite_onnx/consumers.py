"""Finding the consumers of a value: the nodes that read it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

from lite_onnx.messages import NodeProto

_FLOAT32 = 1


class Consumers:
    """The consumers within one graph, whose outputs are `results`. Few converters ask, so they are found on demand."""

    def __init__(self, nodes: Sequence[NodeProto], results: Iterable[bytes]) -> None:
        self._nodes = nodes
        self._results = results

    def only_cast_to_float(self, name: bytes, *, after_addition: bool = False) -> bool:
        """Whether every consumer is a cast to float32, so that the value's own type is never seen.

        With `after_addition`, an Add may come between the value and the casts.
        """

        def is_float_cast(node: NodeProto | None) -> bool:
            if node is None or node.domain:
                return False
            if node.type == b"Add" and after_addition:
                return all(map(self.only_cast_to_float, node.outputs))
            return node.type == b"Cast" and any(a.name == b"to" and a.int == _FLOAT32 for a in node.attributes)

        return all(map(is_float_cast, self._by_name.get(name, ())))

    @functools.cached_property
    def _by_name(self) -> dict[bytes, list[NodeProto | None]]:
        found: dict[bytes, list[NodeProto | None]] = {}
        for name, node in _reads(self._nodes, self._results):
            found.setdefault(name, []).append(node)
        return found


def _reads(nodes: Iterable[NodeProto], results: Iterable[bytes]) -> Iterator[tuple[bytes, NodeProto | None]]:
    """Each name with the node that reads it, or with None where it is a graph's output."""
    yield from ((name, None) for name in results)
    for node in nodes:
        yield from ((name, node) for name in node.inputs)
        for graph in (attribute.graph for attribute in node.attributes if attribute.HasField("graph")):
            yield from _reads(graph.nodes, (port.name for port in graph.outputs))
