"""Paddle's inference models for Lite: protobuf programs from Paddle 1 and 2, and PIR from Paddle 3.

The names in `__all__` are public. Every other module of this package is private.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lite_core import Format, hookimpl

if TYPE_CHECKING:
    from lite_core.graph import Model
    from lite_paddle import inference, paddlelite
    from lite_paddle.operation import Operation
    from lite_paddle.standing_in import stand_in

__all__ = ["Operation", "inference", "paddlelite", "stand_in"]

_HOMES = {"Operation": "operation", "stand_in": "standing_in"}


def __getattr__(name: str) -> Any:
    """Every program that loads any model imports this plugin, so its names wait until they are asked for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def _recognises(path: Path) -> bool:
    from lite_paddle.formats.finding import looks_like_paddle

    return looks_like_paddle(path)


def _read(path: Path, converters: Mapping[str, Any]) -> Model:
    from lite_paddle.formats.finding import find_program
    from lite_paddle.reader import read_model

    return read_model(find_program(path), converters=converters)


def _models_among(names: Sequence[str]) -> list[str]:
    from lite_paddle.formats.finding import programs_among

    return programs_among(names)


def _needs(file: Path, names: Sequence[str]) -> list[str]:
    from lite_paddle.formats.files import weight_files

    return weight_files(file, names)


@hookimpl
def lite_formats() -> list[Format]:
    return [Format(name="paddle", recognises=_recognises, read=_read, models_among=_models_among, needs=_needs)]


@hookimpl
def lite_converters(format: str) -> Mapping[str, Any] | None:
    if format != "paddle":
        return None
    from lite_paddle.converters import CONVERTERS

    return CONVERTERS
