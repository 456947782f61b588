"""ONNX models for Lite, and ONNX Runtime's API on top: `import lite_onnx as onnxruntime`."""

from __future__ import annotations

import sys
import types
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lite_core import Format, LiteError, hookimpl
from lite_onnx.finding import find_model, looks_like_onnx

if TYPE_CHECKING:
    from lite_core.graph import Model
    from lite_onnx.session import (
        ExecutionMode,
        GraphOptimizationLevel,
        InferenceSession,
        SessionOptions,
        get_available_providers,
        get_device,
        set_default_logger_severity,
    )

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "stand_in",
]

_RUNTIME_VERSION = "1.22.0"  # whose API is offered; clients parse it


def __getattr__(name: str) -> Any:
    """Every program that loads any model imports this plugin, so the session API waits until it is asked for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lite_onnx import session

    return getattr(session, name)


def stand_in() -> None:
    """Make `import onnxruntime` give Lite's API in this process. Call it before anything imports the real one."""
    api = {name: __getattr__(name) for name in __all__ if name != "stand_in"}
    if (present := sys.modules.get("onnxruntime")) is None:
        module = sys.modules["onnxruntime"] = types.ModuleType("onnxruntime")
        vars(module).update(api, __version__=_RUNTIME_VERSION, __spec__=ModuleSpec("onnxruntime", None))
    elif getattr(present, "InferenceSession", None) is not api["InferenceSession"]:
        raise LiteError("the real onnxruntime is already imported; call lite_onnx.stand_in() first")


def _read(path: Path, converters: Mapping[str, Any]) -> Model:
    from lite_onnx.reader import read_file

    return read_file(find_model(path), converters)


@hookimpl
def lite_formats() -> list[Format]:
    return [Format(name="onnx", recognises=looks_like_onnx, read=_read)]


@hookimpl
def lite_converters(format: str) -> Mapping[str, Any] | None:
    if format != "onnx":
        return None
    from lite_onnx.converters import CONVERTERS

    return CONVERTERS
