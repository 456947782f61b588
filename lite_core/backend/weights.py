"""One copy of each weight, and of what kernels prepare from it, among all the graphs of a model."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from lite_core.graph import Graph, Value

_FEWEST_BYTES = 1024
_SAMPLES = 32


class WeightStore:
    """Weights are known by their content, since each translation folds its own. One lasts while a graph uses it."""

    def __init__(self) -> None:
        self._by_samples: weakref.WeakValueDictionary[Any, Value] = weakref.WeakValueDictionary()

    def adopt(self, model_graph: Graph) -> None:
        """Replace the graph's weights by the store's, which keep what `Value.prepared` makes of them."""
        adopted: dict[Value, Value] = {}
        for node in (node for graph in model_graph.walk() for node in graph.nodes):
            for position, value in enumerate(node.inputs):
                if value.is_constant and value.constant.nbytes >= _FEWEST_BYTES:
                    if value not in adopted:
                        adopted[value] = self._stored(value)
                    node.inputs[position] = adopted[value]

    def _stored(self, weight: Value) -> Value:
        array = weight.constant
        key = weight.type, array.flat[:: array.size // _SAMPLES + 1].tobytes()
        while (stored := self._by_samples.get(key)) is not None:
            if _same_bits(stored.constant, array):
                return stored
            key = key, hash(array.tobytes())  # sparse weights may agree in every sample
        stored = self._by_samples[key] = Value(weight.type, None, constant=array)
        stored.preparations = {}
        return stored


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    bits = f"u{a.itemsize}"
    return a.__array_interface__ == b.__array_interface__ or np.array_equal(a.view(bits), b.view(bits))
