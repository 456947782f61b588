"""ONNX models for Lite, and ONNX Runtime's API on top: `import lite_onnx as onnxruntime`.

The names in `__all__` are public. The modules of this package are private.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from lite_core import Format, hookimpl
from lite_core.graph import Model
from lite_onnx.arguments import Converter
from lite_onnx.finding import find_model, looks_like_onnx, models_among
from lite_onnx.operation import Operation
from lite_onnx.session import (
    API_VERSION,
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from lite_onnx.standing_in import stand_in

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "Operation",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "stand_in",
]

__version__ = API_VERSION
"""The version of ONNX Runtime whose API is offered, which its clients parse. It is not this package's."""

# Every program that loads any model imports this plugin. The reader, with protobuf and the converters, takes 40 ms to
# import, so it waits for an ONNX model.


def _read(path: Path, converters: Mapping[str, Converter]) -> Model:
    from lite_onnx.reader import read_file

    return read_file(find_model(path), converters)


def _needs(file: Path, names: Sequence[str]) -> set[str]:
    from lite_onnx.files import external_files

    return external_files(file)


@hookimpl
def lite_formats() -> list[Format]:
    return [Format(name="onnx", recognises=looks_like_onnx, read=_read, models_among=models_among, needs=_needs)]


@hookimpl
def lite_converters(format: str) -> Mapping[str, Converter] | None:
    if format != "onnx":
        return None
    from lite_onnx.converters import CONVERTERS

    return CONVERTERS
