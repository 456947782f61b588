"""The types of a converter's inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lite_core import TensorType, ops
from lite_core.graph import GraphBuilder, Value

Converter = Callable[..., Any]
Attribute: TypeAlias = Any
"""An attribute's value, whose type depends on the attribute."""
Ints = Sequence[int]
Floats = Sequence[float]
Item = Value | list[Value]
"""A tensor or a sequence. A sequence is a list if its length is known at load, and else a tensor array."""

EMPTY_OPTIONAL = TensorType(np.bool_, (0,) * 9)
"""The type that stands for an optional without an element. No model has it, and branches and loops can carry it."""


def empty_optional(b: GraphBuilder) -> Value:
    return b.constant(np.empty((0,) * EMPTY_OPTIONAL.rank, EMPTY_OPTIONAL.dtype))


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
