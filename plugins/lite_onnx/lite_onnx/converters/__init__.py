"""Converters from ONNX's operators, in their newest versions, to the core's ops: one module for each family."""

from lite_onnx.converters import (  # noqa: F401 (importing them fills the table)
    attention,
    control,
    creation,
    detection,
    elementwise,
    indexing,
    microsoft,
    norms,
    products,
    quantised,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signals,
    windows,
)
from lite_onnx.converters.table import CONVERTERS

__all__ = ["CONVERTERS"]
