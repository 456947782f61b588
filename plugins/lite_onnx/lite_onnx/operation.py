"""The node that a converter is converting, and the call of a converter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from lite_core import LiteError, ModelError, UnsupportedError, raise_if_from_signal
from lite_core.graph import GraphBuilder, Value
from lite_onnx.arguments import Attribute, Converter, Item
from lite_onnx.consumers import Consumers
from lite_onnx.signatures import signature_of
from lite_onnx.tensors import element_name

RandomGenerators = dict[tuple[object, ...], "np.random.Generator"]  # quoted, as NumPy would import it at once


@attrs.define
class ModelState:
    """What all the nodes of one translation share."""

    builder: GraphBuilder
    converters: Mapping[str, Converter]
    random_generators: RandomGenerators
    """One for each seeded random node. They outlive the translation, since a model may be translated again."""
    widened: dict[Value, int] = attrs.Factory(dict)
    """The weights that the file holds in a type that NumPy lacks, each with ONNX's number for that type."""
    float_sums: dict[Value, Value] = attrs.Factory(dict)
    """The integer sums that were rounded from float32, each with those floats."""
    call_stack: tuple[tuple[bytes, ...], ...] = ()
    """The function calls that are being inlined, each identified by its outputs."""


class Operation:
    """One node of a model, for a converter with a keyword-only parameter `op`."""

    def __init__(self, state: ModelState, type: str, outputs: Sequence[bytes], consumers: Consumers) -> None:
        self.type = type
        """The key of the operator's converter."""
        self.output_count = len(outputs)
        self._state = state
        self._outputs = outputs
        self._consumers = consumers

    def wants(self, output: int) -> bool:
        """Whether the node names this output."""
        return output < len(self._outputs) and bool(self._outputs[output])

    def convert(self, type: str, /, *inputs: Item | None, **attributes: Attribute) -> Any:
        """The results of another operator, in its newest version."""
        if type not in self._state.converters:
            raise UnsupportedError(f"it is built on {type}, which is not supported")
        operation = Operation(self._state, type, self._outputs, self._consumers)
        return call_converter(self._state.converters[type], operation, inputs, attributes)


# These are functions because the methods of `Operation` are public.


def call_converter(
    converter: Converter, op: Operation, inputs: Sequence[Item | None], attributes: Mapping[str, Attribute]
) -> Any:
    """Check a node's inputs and attributes against the converter's signature, and call it."""
    signature = signature_of(converter)
    inputs = signature.checked_inputs(inputs)
    checked = ((name, signature.checked_attribute(name, v)) for name, v in attributes.items() if v is not None)
    keywords = {name: value for name, value in checked if value is not None}
    if missing := signature.required.difference(keywords):
        raise ModelError(f"its attribute {min(missing)} is missing")
    if signature.takes_operation:
        keywords["op"] = op
    try:
        return converter(op._state.builder, *inputs, **keywords)
    except (LiteError, MemoryError):
        raise
    except Exception as error:  # no converter foresees every wrong rank or length in a damaged file
        raise_if_from_signal(error)
        operands = ", ".join(map(repr, inputs))
        raise ModelError(f"it cannot take ({operands}) with these attributes: {error!r}") from error


def is_only_cast_to_float(op: Operation, *, after_addition: bool = False) -> bool:
    """Whether every consumer of the node's first output is a cast to float32."""
    return op._consumers.only_cast_to_float(op._outputs[0], after_addition=after_addition)


def float_sums(op: Operation) -> dict[Value, Value]:
    """See `ModelState.float_sums`."""
    return op._state.float_sums


def random_generator(op: Operation, seed: int) -> np.random.Generator:
    """The node's one generator, however often it is converted: for each rank, or each item of a sequence."""
    key = *op._state.call_stack, *op._outputs, seed
    return op._state.random_generators.setdefault(key, np.random.default_rng(seed))


def stored_bits(op: Operation, value: Value) -> int:
    """How many bits the file has for each element of a weight that is held in bytes."""
    return {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}.get(element_name(op._state.widened.get(value, 0)), 8)


def was_widened(op: Operation, value: Value) -> bool:
    """Whether the value is a weight that the file holds in a type that NumPy lacks, such as uint4."""
    return value in op._state.widened
