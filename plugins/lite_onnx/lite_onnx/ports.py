"""The types that a model declares for its inputs and outputs."""

from __future__ import annotations

import re
from typing import Any

import attrs
import numpy as np

from lite_core import TensorType, UnsupportedError
from lite_core.graph import Signature
from lite_core.sizes import Dim, Size, symbol
from lite_core.toolkit.protobuf import text
from lite_onnx.tensors import element_type

# Exporters write these for any open axis, without meaning that two such axes are equal.
_PLACEHOLDER = re.compile(r"[^a-z]*|none|null|unk|unknown|dyn|dynamic|any", re.IGNORECASE)


def declared_type(port: Any) -> np.dtype:
    if not port.type.HasField("tensor"):
        kind = next((field.name for field, _ in port.type.ListFields()), "unknown")
        raise UnsupportedError(f"it is of {kind} type, and only tensors are supported")
    dtype = element_type(port.type.tensor.element)
    if not port.type.tensor.HasField("shape"):
        raise UnsupportedError("it declares no shape, and Lite must know the number of axes at load")
    return dtype


def input_type(port: Any, named: dict[str, Size], *, trusts_names: bool) -> TensorType:
    """Axes of one name in different inputs are one size, which `named` keeps.

    People often call every length "sequence", even that of a cache, so by default that holds only of first axes.
    """
    dtype = declared_type(port)
    shape: list[Dim] = []
    for position, axis in enumerate(port.type.tensor.shape.axes):
        name = text(axis.name)
        if axis.HasField("size") and axis.size >= 0:
            shape.append(axis.size)
        elif _PLACEHOLDER.fullmatch(name):
            shape.append(symbol(f"{text(port.name)}[{position}]"))
        elif (position and not trusts_names) or named.get(name) in shape:
            shape.append(symbol(name))
        else:
            shape.append(named.setdefault(name, symbol(name)))
    return TensorType(dtype, shape)


def with_declared_names(output: Signature, port: Any) -> Signature:
    """An output's open axes, under the names that the file gives them."""
    names = [text(axis.name) for axis in port.type.tensor.shape.axes]
    if len(names) != len(output.shape):
        return output
    shape = (size if isinstance(size, int) else name or size for size, name in zip(output.shape, names))
    return attrs.evolve(output, shape=tuple(shape))
