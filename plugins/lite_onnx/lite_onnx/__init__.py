"""ONNX models for Lite."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lite_core import Format, hookimpl
from lite_onnx.files import find_model, looks_like_onnx

if TYPE_CHECKING:
    from lite_core.graph import Model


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
