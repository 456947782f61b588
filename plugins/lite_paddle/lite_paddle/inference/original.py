"""Reaching the real `paddle.inference`, where Paddle is installed, while its name means Lite."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
import threading
from types import ModuleType
from typing import Any

import attrs

from lite_paddle.inference.enums import PlaceType, PrecisionType
from lite_paddle.inference.hints import XpuConfig

_ALIAS = "_original_paddle_inference"
_importing = threading.Lock()


@attrs.define
class _Settings:
    falls_back: bool = False
    """Whether `stand_in(fallback=True)` was called."""


settings = _Settings()


def folder() -> str | None:
    """Where Paddle is installed, without importing it. A bare folder, such as an uninstall leaves, does not count."""
    imported = sys.modules.get("paddle")
    spec = imported.__spec__ if imported else importlib.util.find_spec("paddle")
    return os.path.dirname(spec.origin) if spec and spec.origin and spec.submodule_search_locations else None


def may_take_over() -> bool:
    return settings.falls_back and folder() is not None


def api() -> ModuleType:
    importlib.import_module("paddle")
    with _importing:
        return _import()


@functools.cache
def _import() -> ModuleType:
    spec = importlib.util.spec_from_file_location(_ALIAS, f"{folder()}/inference/__init__.py")
    assert spec is not None and spec.loader is not None
    module = sys.modules[_ALIAS] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def call(function: Any, arguments: tuple[object, ...], options: dict[str, object]) -> Any:
    """Call a function of the real API with arguments that were meant for ours."""
    return function(*map(_theirs, arguments), **{name: _theirs(value) for name, value in options.items()})


def _theirs(value: object) -> object:
    if isinstance(value, PlaceType | PrecisionType):
        return getattr(getattr(api(), type(value).__name__), value.name)
    if isinstance(value, XpuConfig):
        record = api().XpuConfig()
        for name, setting in attrs.asdict(value, filter=lambda _, setting: setting is not None).items():
            setattr(record, name, setting)
        return record
    return value
