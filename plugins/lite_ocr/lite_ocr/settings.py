"""The inference.yml that PaddleOCR saves beside a model."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml

from lite_core import ModelError

_T = TypeVar("_T")

NAME = "inference.yml"

# These leave every scalar a string. Others would take the characters 1, ~ and = for a number, None and an error.
_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


def number(text: str) -> float:
    """PaddleOCR also writes fractions, such as 1./255."""
    numerator, *divisors = map(float, text.split("/"))
    if not math.isfinite(value := numerator / math.prod(divisors)):
        raise ValueError(text)
    return value


def strings(items: list[str]) -> list[str]:
    if not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
        raise ValueError(items)
    return items


def numbers(items: list[str] | str) -> list[float]:
    return [number(item) for item in strings([items] if isinstance(items, str) else items)]


class Settings:
    """The arguments of the steps before the model, by the steps' names, and those of "PostProcess"."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._steps: dict[str, Any] = {}
        if path is None:
            return
        try:
            content = yaml.load(path.read_bytes(), _LOADER)
            for step in content.get("PreProcess", {}).get("transform_ops", ()):
                self._steps.update(step if isinstance(step, dict) else {step: {}})
            self._steps["PostProcess"] = dict(content["PostProcess"])
        except (OSError, yaml.YAMLError) as error:
            raise ModelError(f"{path} cannot be read: {' '.join(str(error).split())}") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ModelError(f"{path} lacks the sections PreProcess and PostProcess as PaddleOCR writes them") from None

    def has(self, step: str) -> bool:
        return step in self._steps

    def get(self, step: str, key: str, parse: Callable[[Any], _T], default: _T) -> _T:
        arguments = self._steps.get(step)
        value = arguments.get(key, "") if isinstance(arguments, dict) else ""
        try:
            return default if value in ("", "null", "~") else parse(value)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise ModelError(f"{self.path}: {step} cannot have {key}: {str(value)[:60]}") from None
