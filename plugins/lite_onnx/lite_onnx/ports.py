"""The types that a model declares for its inputs."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from lite_core import TensorType, UnsupportedError
from lite_core.sizes import Dim, Size, symbol
from lite_onnx.schema import text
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


def input_type(port: Any, named_axes: dict[str, Size]) -> TensorType:
    """Axes of one name in different inputs are one size, which `named_axes` keeps."""
    dtype = declared_type(port)
    shape: list[Dim] = []
    for position, axis in enumerate(port.type.tensor.shape.axes):
        name = text(axis.name)
        if axis.HasField("size") and axis.size >= 0:
            shape.append(axis.size)
        elif _PLACEHOLDER.fullmatch(name) or named_axes.get(name) in shape:
            shape.append(symbol(f"{text(port.name)}[{position}]"))
        else:
            shape.append(named_axes.setdefault(name, symbol(name)))
    return TensorType(dtype, shape)
