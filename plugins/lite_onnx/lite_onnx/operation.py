"""What a converter is given besides tensors and plain attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lite_core import TensorType, UnsupportedError, ops
from lite_core.graph import GraphBuilder, Value
from lite_onnx.lookahead import Readers

if TYPE_CHECKING:
    from lite_onnx.translation import Translation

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


class Operation:
    """One node of a model, for a converter with a keyword-only parameter `op`."""

    def __init__(self, translation: Translation, type: str, outputs: Sequence[bytes], readers: Readers) -> None:
        self.type = type
        """The key of the operator's converter."""
        self.output_count = len(outputs)
        self._translation = translation
        self._outputs = outputs
        self._readers = readers

    def wants(self, output: int) -> bool:
        """Whether the node names this output."""
        return output < len(self._outputs) and bool(self._outputs[output])

    def convert(self, type: str, /, *inputs: Any, **attributes: Any) -> Any:
        """The results of another operator, in its newest version."""
        translation = self._translation
        if type not in translation.converters:
            raise UnsupportedError(f"it is built on {type}, which is not supported")
        operation = Operation(translation, type, self._outputs, self._readers)
        return translation.call(translation.converters[type], operation, inputs, attributes)


def is_only_cast_to_float(op: Operation, *, after_addition: bool = False) -> bool:
    """Whether all that reads the node's first output is casts to float32."""
    return op._readers.only_cast_to_float(op._outputs[0], after_addition=after_addition)


def random_series(op: Operation, seed: int) -> np.random.Generator:
    """The node's one generator, however often it is converted: for each rank, or each item of a sequence."""
    key = *op._translation.calls, *op._outputs, seed
    return op._translation.random_series.setdefault(key, np.random.default_rng(seed))


def was_widened(op: Operation, value: Value) -> bool:
    """Whether the value is a weight that the file holds in a type that NumPy lacks, such as uint4."""
    return value in op._translation._widened
