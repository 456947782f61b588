"""The table of converters by operator name, and the decorator that adds to it."""

from collections.abc import Callable
from typing import TypeVar

from lite_onnx.arguments import Converter

CONVERTERS: dict[str, Converter] = {}

_Function = TypeVar("_Function", bound=Converter)


def converts(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(names, function))
        return function

    return register
