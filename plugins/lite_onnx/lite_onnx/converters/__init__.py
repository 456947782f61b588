"""Converters from ONNX's operators, in their newest versions, to the core's ops: one module for each family."""

from lite_onnx.converters import (  # noqa: F401 (each registers its converters)
    angles,
    attention,
    classical,
    control,
    creation,
    detection,
    elementwise,
    experimental,
    group_query_attention,
    indexing,
    microsoft,
    microsoft_attention,
    microsoft_quantised,
    norms,
    products,
    quantised,
    random,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signals,
    windows,
)
from lite_onnx.converters.registry import CONVERTERS as CONVERTERS
