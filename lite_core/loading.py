"""From a path to a model, by whichever format recognises it."""

from __future__ import annotations

import os
from pathlib import Path

from lite_core import plugins
from lite_core.errors import InputError, LimitError, ModelError
from lite_core.graph import Model
from lite_core.model_files import ModelFiles
from lite_core.signals import raise_if_from_signal

_HUB_PREFIX = "hf://"
_ARCHIVES = {b"PK\x03\x04": "zip", b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"7z\xbc\xaf": "7z"}
# Only so that an error can say which plugin to install.
_PLUGIN_BY_NAME = {".onnx": "onnx", ".pdmodel": "paddle", ".pdiparams": "paddle", "__model__": "paddle"}


def read_model(path: str | os.PathLike[str]) -> Model:
    """The graph of core ops in a model file or its folder, or at an hf:// address."""
    return read_with_files(path)[0]


def read_with_files(path: str | os.PathLike[str]) -> tuple[Model, ModelFiles]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a model file or folder, not {type(path).__name__}")
    if isinstance(path, str) and path.startswith(_HUB_PREFIX):
        from lite_core.hub import fetch

        location, address = fetch(path, plugins.installed().formats.values())
    else:
        location = Path(address := os.path.abspath(os.path.expanduser(path)))
    installed = plugins.installed()
    try:
        if not location.exists():
            raise ModelError(f"{location}: no such file or folder")
        if not (location.is_dir() or location.is_file()):
            raise ModelError(f"{location} is neither an ordinary file nor a folder")
        formats = [format for format in installed.formats.values() if format.recognises(location)]
        if len(formats) > 1:
            names = " and ".join(format.name for format in formats)
            raise ModelError(f"{location} holds models of more than one format ({names}); name the file to load")
        if not formats:
            raise ModelError(_why_unrecognised(location))
        files = ModelFiles(location, address)
        with files.recording():
            return formats[0].read(location, plugins.converters(formats[0].name)), files
    except OSError as error:
        raise_if_from_signal(error)
        raise ModelError(f"{error.filename or location}: {error.strerror or error}") from error
    except MemoryError:
        raise LimitError(f"{location}: out of memory while reading the model") from None


def _why_unrecognised(location: Path) -> str:
    installed = plugins.installed()
    entries = sorted(location.iterdir()) if location.is_dir() else [location]
    files, folders = [path for path in entries if path.is_file()], [path for path in entries if path.is_dir()]
    likely = {_PLUGIN_BY_NAME.get(file.suffix or file.name) for file in files}
    missing = [name for name in ("paddle", "onnx") if name not in installed.formats]
    if not likely.intersection(missing):
        if inner := [str(f) for f in folders[:100] if any(form.recognises(f) for form in installed.formats.values())]:
            return f"{location} holds no model itself. There is a model in {' and in '.join(inner[:5])}"
        for file in files:
            if (file == location or file.suffix != ".npz") and (mistake := _mistake(file)):
                return f"{file} {mistake}"
    advice = [installed.advice(name) for name in [name for name in missing if name in likely] or missing]
    problem = "holds no model" if location.is_dir() else "is not a model"
    formats = ", ".join(installed.formats) or "none"
    return " ".join([f"{location} {problem} in a format that is installed ({formats}).", *advice])


def _mistake(file: Path) -> str | None:
    with file.open("rb") as stream:
        head = stream.read(512)
    if not head and not file.name.startswith("."):
        return "is empty"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself; run `git lfs pull`"
    if head.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")):
        return "is a web page, not a model; download the raw file"
    kind = "tar" if head[257:262] == b"ustar" else next((k for m, k in _ARCHIVES.items() if head.startswith(m)), None)
    return kind and f"is a {kind} archive; unpack it and load the folder"
