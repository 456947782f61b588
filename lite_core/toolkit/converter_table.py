"""A format's converters, imported when a model first needs one."""

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

__all__ = ["ConverterTable"]


class ConverterTable(Mapping[str, Callable[..., Any]]):
    """Each of the package's `modules` calls `add` for its converters when it is imported."""

    def __init__(self, package: str, modules: Iterable[str]) -> None:
        self._modules = [f"{package}.{module}" for module in modules]
        self._converters: dict[str, Callable[..., Any]] = {}

    def add(self, names: Iterable[str], converter: Callable[..., Any]) -> None:
        self._converters.update(dict.fromkeys(names, converter))

    def _complete(self) -> dict[str, Callable[..., Any]]:
        for module in self._modules:  # waits for another thread's import, and repeats one that was interrupted
            importlib.import_module(module)
        self._modules = []
        return self._converters

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self._complete()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._complete())

    def __len__(self) -> int:
        return len(self._complete())
