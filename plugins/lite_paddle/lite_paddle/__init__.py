"""Paddle's inference models for Lite: protobuf programs from Paddle 1 and 2, and PIR from Paddle 3."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lite_core import Format, hookimpl
from lite_paddle.standing_in import stand_in

if TYPE_CHECKING:
    from lite_core.graph import Model

__all__ = ["stand_in"]


def _recognises(path: Path) -> bool:
    from lite_paddle.formats.finding import looks_like_paddle

    return looks_like_paddle(path)


def _read(path: Path, converters: Mapping[str, Any]) -> Model:
    from lite_paddle.formats.finding import find_program
    from lite_paddle.reader import read_model

    return read_model(find_program(path), converters=converters)


@hookimpl
def lite_formats() -> list[Format]:
    return [Format(name="paddle", recognises=_recognises, read=_read)]


@hookimpl
def lite_converters(format: str) -> Mapping[str, Any] | None:
    if format != "paddle":
        return None
    from lite_paddle.converters import CONVERTERS

    return CONVERTERS
