"""Looking ahead, at which nodes read a name."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_FLOAT32 = 1


class Consumers:
    """For the nodes of one graph, after which `results` are read. Few converters ask, so it works only then."""

    def __init__(self, nodes: Sequence[Any], results: Iterable[bytes]) -> None:
        self._nodes = nodes
        self._results = results

    def only_cast_to_float(self, name: bytes, *, after_addition: bool = False) -> bool:
        """Whether all that reads the value is casts to float32, so that its own type is never seen."""

        def is_such(node: Any) -> bool:
            if node is None or node.domain:
                return False
            if node.type == b"Add" and after_addition:
                return all(map(self.only_cast_to_float, node.outputs))
            return node.type == b"Cast" and any(a.name == b"to" and a.int == _FLOAT32 for a in node.attributes)

        return all(map(is_such, self._by_name.get(name, ())))

    @functools.cached_property
    def _by_name(self) -> dict[bytes, list[Any]]:
        found: dict[bytes, list[Any]] = {}
        for name, node in _reads(self._nodes, self._results):
            found.setdefault(name, []).append(node)
        return found


def _reads(nodes: Iterable[Any], results: Iterable[bytes]) -> Iterator[tuple[bytes, Any]]:
    """Each name with the node that reads it, or with None where a graph gives it out."""
    yield from ((name, None) for name in results)
    for node in nodes:
        yield from ((name, node) for name in node.inputs)
        for graph in (attribute.graph for attribute in node.attributes if attribute.HasField("graph")):
            yield from _reads(graph.nodes, (port.name for port in graph.outputs))
