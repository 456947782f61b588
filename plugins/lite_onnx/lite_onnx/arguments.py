"""The types of a converter's inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lite_core import TensorType, ops
from lite_core.graph import GraphBuilder, Value

Converter = Callable[..., Any]
Ints = Sequence[int]
Floats = Sequence[float]
Item = Value | list[Value]
"""What a name in a graph holds. A sequence whose length is known at load is a list."""

NOTHING = TensorType(np.bool_, (0,) * 9)
"""An optional without an element is an empty tensor of a type that no model has, so branches and loops carry it."""


def nothing(b: GraphBuilder) -> Value:
    return b.constant(np.empty((0,) * NOTHING.rank, NOTHING.dtype))


def as_value(b: GraphBuilder, item: Item) -> Value:
    """A list as a tensor array, which is what can pass through a branch or a loop."""
    if isinstance(item, Value):
        return item
    array = b.apply(ops.CreateArrayParam(np.dtype(np.float32)))  # the first write sets the type
    for position, value in enumerate(item):
        array = b.apply(ops.WriteToArrayParam(), value, b.constant(position), array)
    return array


class Subgraph:
    """An attribute that is a graph. Calling it with its inputs adds its nodes to the builder."""

    def __init__(self, build: Callable[[Sequence[Item]], list[Item]], output_count: int) -> None:
        self._build = build
        self.output_count = output_count

    def __call__(self, *inputs: Item) -> list[Item]:
        return self._build(inputs)
