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
        self._imported = 0  # how many of the modules are whole
        self._added_after: dict[str, int] = {}

    def add(self, names: Iterable[str], converter: Any) -> None:
        for name in names:
            self._converters[name], self._added_after[name] = converter, self._imported

    def __getitem__(self, name: str) -> Any:
        # A module may be half imported, by another thread or until an interruption, and then lacks its later helpers.
        while self._added_after.get(name, len(self._modules)) >= self._imported and self._import_next():
            pass
        return self._converters[name]

    def __iter__(self) -> Iterator[str]:
        while self._import_next():
            pass
        return iter(self._converters)

    def _import_next(self) -> bool:
        if (position := self._imported) == len(self._modules):
            return False
        importlib.import_module(self._modules[position])
        self._imported = max(self._imported, position + 1)
        return True

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return bool(self._modules)
