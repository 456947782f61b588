"""The modules of ONNX Runtime's package, filled with Lite's names."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from lite_core import LiteError
from lite_onnx.ort import api, errors, original, refused
from lite_onnx.ort.devices import get_ort_device_type
from lite_onnx.ort.enums import ArenaExtendStrategy
from lite_onnx.ort.environment import API_VERSION, settings
from lite_onnx.ort.type_helper import TypeHelper


def _module(name: str, members: Mapping[str, object], *, is_package: bool = False) -> ModuleType:
    module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=is_package))
    vars(module).update(members)
    return module


def _from_real_extension(name: str) -> object:
    """The real tool packages import their native helpers from the extension, such as `quantize_matmul_4bits`."""
    if name.startswith("_") or not (settings.is_standing_in and original.find()):
        raise AttributeError(f"module {errors.EXTENSION!r} has no attribute {name!r}")
    return getattr(original.api().C, name)


_API = {name: member for name, member in vars(api).items() if not name.startswith("_")}
_API |= {**refused.CLASSES, "SessionIOBinding": api.IOBinding}
_VERSIONS = {"__version__": API_VERSION, "version": API_VERSION, "package_name": "onnxruntime", "cuda_version": ""}
_NATIVE = {
    **_API,
    **errors.BY_NAME,
    **ArenaExtendStrategy.__members__,
    "ArenaExtendStrategy": ArenaExtendStrategy,
    "get_default_session_options": api.SessionOptions,
    "__getattr__": _from_real_extension,
}
_WRAPPERS = {**_API, "Session": api.InferenceSession, "get_ort_device_type": get_ort_device_type}
_IN_CAPI = {
    name: _module(f"onnxruntime.capi.{name}", members)
    for name, members in {
        "_pybind_state": _NATIVE,
        "onnxruntime_pybind11_state": _NATIVE,
        "onnxruntime_inference_collection": _WRAPPERS,
        "build_and_package_info": _VERSIONS,
    }.items()
}
_capi = _module("onnxruntime.capi", _IN_CAPI, is_package=True)
MEMBERS = {**_API, **_VERSIONS, "capi": _capi}
onnxruntime = _module("onnxruntime", MEMBERS, is_package=True)


def install(*, fallback: bool) -> None:
    """Put the modules in `sys.modules`."""
    if sys.modules.get("onnxruntime") not in (None, onnxruntime):
        raise LiteError("the real onnxruntime is already imported; call lite_onnx.stand_in() first")
    settings.falls_back |= fallback
    modules = [_capi, *_IN_CAPI.values(), onnxruntime]
    if not settings.is_standing_in:
        settings.is_standing_in = True
        sys.meta_path.append(_DistributionFinder())  # last, so that a real one is found first
        real = original.find()
        onnxruntime.__file__ = vars(onnxruntime)["__spec__"].origin = real.origin if real else api.__file__
        if real:  # its tool packages are then imported from its folder, and call Lite
            folders = list(real.submodule_search_locations or ())
            onnxruntime.__path__.extend(folders)
            _capi.__path__.extend(os.path.join(folder, "capi") for folder in folders)
        else:
            helper = _module("onnxruntime.transformers.io_binding_helper", {"TypeHelper": TypeHelper})
            tools = _module("onnxruntime.transformers", {"io_binding_helper": helper}, is_package=True)
            vars(onnxruntime)["transformers"] = tools
            modules = [helper, tools, *modules]
    sys.modules.update({module.__name__: module for module in modules})


class _Distribution(importlib.metadata.Distribution):
    """Clients ask for the installed version before they import."""

    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {API_VERSION}\nSummary: Lite, standing in\n"
        return fields if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class _DistributionFinder(importlib.metadata.DistributionFinder):
    def find_spec(self, *arguments: object, **keywords: object) -> None:
        return None

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[_Distribution]:
        if context and (context.name or "").lower() == "onnxruntime":
            yield _Distribution()
