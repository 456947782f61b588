"""Paddle's inference models for Lite: protobuf programs from Paddle 1 and 2, PIR from Paddle 3, and .nb files.

The names in `__all__` are public. Every other module of this package is private.
"""

import importlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from lite_core import Format, hookimpl
from lite_core.graph import Model
from lite_paddle.formats.files import weight_files
from lite_paddle.formats.finding import find_program, looks_like_paddle, programs_among
from lite_paddle.operation import Converters, Operation
from lite_paddle.reader import read_model

if TYPE_CHECKING:
    from lite_paddle import inference, paddlelite

__all__ = ["Operation", "inference", "paddlelite", "stand_in"]


def __getattr__(name: str) -> ModuleType:
    """Every program that loads any model imports this plugin, so the client APIs wait for their first use."""
    if name not in ("inference", "paddlelite"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def stand_in(*, fallback: bool = False) -> None:
    """Make `paddle.inference` and `paddlelite.lite` mean Lite's in this process. The rest of a real Paddle stays.

    With `fallback`, a model that Lite cannot load goes to the real Paddle, if that is installed, with a warning.
    """
    from lite_paddle.standing_in import install

    install(fallback=fallback)


def _read(path: Path, converters: Converters) -> Model:
    return read_model(find_program(path), converters=converters)


@hookimpl
def lite_formats() -> list[Format]:
    return [Format("paddle", recognises=looks_like_paddle, read=_read, models_among=programs_among, needs=weight_files)]


@hookimpl
def lite_converters(format: str) -> Converters | None:
    if format != "paddle":
        return None
    from lite_paddle.converters import CONVERTERS  # 10 ms that a model of another format need not pay

    return CONVERTERS


@hookimpl
def lite_stand_ins() -> dict[str, Callable[..., None]]:
    return {"paddle": stand_in, "paddlelite": stand_in}
