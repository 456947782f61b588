"""Reaching the real ONNX Runtime, where it is installed, while its name means Lite."""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.util
import sys
import threading
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_ALIAS = "_original_onnxruntime"
_importing = threading.Lock()


def find() -> ModuleSpec | None:
    """Its package, without importing it. A bare folder, such as an uninstall leaves, does not count."""
    spec = PathFinder.find_spec("onnxruntime")
    return spec if spec and spec.origin and spec.submodule_search_locations else None


def api() -> ModuleType:
    """The module that defines its `InferenceSession` and `OrtValue`. `C` in it has the extension's names."""
    with _importing:
        return _import()


@functools.cache
def _import() -> ModuleType:
    """Import it under another name. Swapping `sys.modules` for a while would show it to other threads."""
    found = find()
    if found is None:
        raise ModuleNotFoundError("the real onnxruntime is not installed", name="onnxruntime")
    package = ModuleSpec(_ALIAS, None, is_package=True)
    package.submodule_search_locations = found.submodule_search_locations
    sys.modules[_ALIAS] = importlib.util.module_from_spec(package)
    spec = importlib.util.find_spec(f"{_ALIAS}.capi.onnxruntime_inference_collection")
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import_from_alias}
    spec.loader.exec_module(module)
    return module


def _import_from_alias(name: str, *arguments: Any, **keywords: Any) -> ModuleType:
    package, dot, rest = name.partition(".")
    return builtins.__import__(_ALIAS + dot + rest if package == "onnxruntime" else name, *arguments, **keywords)
