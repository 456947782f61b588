"""A format's converters, imported a module at a time as a model's operators call for them."""

import importlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

__all__ = ["ConverterTable"]


class ConverterTable(Mapping[str, Any]):
    """Importing one of the package's `modules` adds its converters. List those that most models need first."""

    def __init__(self, package: str, modules: Iterable[str]) -> None:
        self._modules = [f"{package}.{module}" for module in modules]
        self._converters: dict[str, Any] = {}

    def add(self, names: Iterable[str], converter: Any) -> None:
        self._converters.update(dict.fromkeys(names, converter))

    def __getitem__(self, name: str) -> Any:
        for module in self._modules:
            if name in self._converters:
                break
            importlib.import_module(module)
        return self._converters[name]

    def __iter__(self) -> Iterator[str]:
        for module in self._modules:
            importlib.import_module(module)
        return iter(self._converters)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(self._modules)
