"""The types that a model declares for its inputs and outputs."""

from __future__ import annotations

import re

import attrs
import numpy as np

from lite_core import UnsupportedError
from lite_core.graph import DeclaredInput, Signature
from lite_core.sizes import Dim, Size, symbol
from lite_core.toolkit.protobuf import text
from lite_onnx.messages import TensorTypeProto, ValueInfoProto
from lite_onnx.tensors import element_type

# Exporters write these for any open axis, without meaning that two such axes are equal.
_PLACEHOLDER = re.compile(r"[^a-z]*|none|null|unk|unknown|dyn|dynamic|any", re.IGNORECASE)


def _tensor_type(port: ValueInfoProto) -> TensorTypeProto:
    kind = port.type.optional.type if port.type.HasField("optional") else port.type
    if not kind.HasField("tensor"):
        name = next((field.name for field, _ in kind.ListFields()), "unknown")
        raise UnsupportedError(f"it is of {name} type, and only tensors are supported")
    return kind.tensor


def declared_type(port: ValueInfoProto) -> np.dtype:
    return element_type(_tensor_type(port).element)


def declared_input(
    port: ValueInfoProto, named: dict[str, Size], *, trusts_names: bool, has_default: bool
) -> DeclaredInput:
    """Axes with the same name in different inputs are expected to be equal, and share the symbol kept in `named`.

    People often call every length "sequence", even that of a cache. So without `trusts_names`, only first axes share.
    """
    tensor = _tensor_type(port)
    shape: list[Dim] = []
    for position, axis in enumerate(tensor.shape.axes):
        name = text(axis.name)
        if axis.HasField("size") and axis.size >= 0:
            shape.append(axis.size)
        elif _PLACEHOLDER.fullmatch(name):
            shape.append(symbol(f"{text(port.name)}[{position}]"))
        elif (position and not trusts_names) or named.get(name) in shape:
            shape.append(symbol(name))
        else:
            shape.append(named.setdefault(name, symbol(name)))
    known = tuple(shape) if tensor.HasField("shape") else None
    return DeclaredInput(text(port.name), declared_type(port), known, port.type.HasField("optional"), has_default)


def declared_output(port: ValueInfoProto) -> Signature:
    """For a model that has not been translated yet."""
    tensor = _tensor_type(port)
    shape = tuple(axis.size if axis.HasField("size") else text(axis.name) or "?" for axis in tensor.shape.axes)
    return Signature(text(port.name), declared_type(port), shape, has_rank=tensor.HasField("shape"))


def with_declared_names(output: Signature, port: ValueInfoProto) -> Signature:
    """An output's open axes, under the names that the file gives them."""
    names = [text(axis.name) for axis in port.type.tensor.shape.axes]
    if len(names) != len(output.shape):
        return output
    shape = (size if isinstance(size, int) else name or size for size, name in zip(output.shape, names))
    return attrs.evolve(output, shape=tuple(shape))
