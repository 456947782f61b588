"""Paddle's inference models for Lite: protobuf programs from Paddle 1 and 2, and PIR from Paddle 3.

The names in `__all__` are public. Every other module of this package is private.
"""

from pathlib import Path

from lite_core import Format, hookimpl
from lite_core.graph import Model
from lite_paddle import inference, paddlelite
from lite_paddle.formats.files import weight_files
from lite_paddle.formats.finding import find_program, looks_like_paddle, programs_among
from lite_paddle.operation import Converters, Operation
from lite_paddle.reader import read_model
from lite_paddle.standing_in import stand_in

__all__ = ["Operation", "inference", "paddlelite", "stand_in"]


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
