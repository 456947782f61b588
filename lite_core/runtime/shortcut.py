"""Repeating a call with the least Python, which is most of the time that a small model takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lite_core.backend.memory import as_bytes
from lite_core.backend.tensor import Tensor, moved_to, wrap
from lite_core.graph import Graph
from lite_core.runtime.frame import Frame, Key, keep_recent
from lite_core.runtime.segment import Segment
from lite_core.sizes.evaluate import Bindings

_DENSE_AND_ALIGNED = 0x101  # NumPy's flags


class Shortcut:
    """For a graph that is one segment: inputs like those of an earlier call need no checks, and no plan."""

    def __init__(self, graph: Graph, segment: Segment) -> None:
        self._segment = segment
        self._dtypes = [value.dtype for value in graph.inputs]
        self._reads = [graph.inputs.index(value) for value in segment.reads]
        self._outputs = [
            (segment.results.index(value), value.dtype, segment.region_of(value)) for value in graph.outputs
        ]
        self._keys: dict[tuple[Any, ...], Key] = {}

    @classmethod
    def of(cls, graph: Graph, segment: Segment | None) -> Shortcut | None:
        """None unless each output gets new memory of its own."""
        if (
            segment is None
            or not set(graph.outputs) <= set(segment.results)
            or not set(segment.reads) <= set(graph.inputs)
        ):
            return None
        regions = {segment.region_of(value) for value in graph.outputs}
        return cls(graph, segment) if len(regions) == len(graph.outputs) and min(regions) > len(segment.reads) else None

    def admit(self, sources: Sequence[Any], sizes: Bindings) -> None:
        """Note that these inputs, which bound `sizes`, passed every check."""
        if (described := _described(sources)) is not None and list(described[1::2]) == self._dtypes:
            keep_recent(self._keys, described, self._segment.key_of(sizes))

    def key_of(self, sources: Sequence[Any]) -> Key | None:
        """What `run` needs, if such inputs were admitted."""
        return self._keys.get(_described(sources))  # type: ignore[arg-type]

    def run(self, frame: Frame, sources: Sequence[Any], key: Key, gives_arrays: bool) -> list[Any]:
        device = self._segment.device
        given = []
        for position in self._reads:
            source = sources[position]
            if type(source) is Tensor:
                given.append(moved_to(source, device).memory)
            else:
                given.append(as_bytes(source) if device.in_host_memory else device.adopt(wrap(source)))
        memories, shapes = self._segment.launch(frame, key, given)
        if gives_arrays and device.in_host_memory:
            return [np.ndarray(shapes[result], dtype, memories[region]) for result, dtype, region in self._outputs]
        tensors = [Tensor(shapes[result], dtype, device, memories[region]) for result, dtype, region in self._outputs]
        return [tensor.numpy(copy=False) for tensor in tensors] if gives_arrays else tensors


def _described(sources: Sequence[Any]) -> tuple[Any, ...] | None:
    """Each one's shape and type, if all can be used as they are."""
    described: tuple[Any, ...] = ()
    for source in sources:
        if type(source) is np.ndarray:
            if source.flags.num & _DENSE_AND_ALIGNED != _DENSE_AND_ALIGNED:
                return None
        elif type(source) is not Tensor:
            return None
        described += source.shape, source.dtype
    return described
