"""From a path to a model, by whichever format recognises it."""

from __future__ import annotations

import os
import time
from pathlib import Path

from lite_core import plugins
from lite_core.errors import InputError, LimitError, LiteError, ModelError
from lite_core.graph import Model
from lite_core.hookspecs import Format
from lite_core.log import log
from lite_core.model_files import ModelFiles, WrongFile
from lite_core.signals import raise_if_from_signal

_HUB_PREFIX = "hf://"


def read_model(path: str | os.PathLike[str]) -> Model:
    """The graph of core ops in a model file or its folder, or at an hf:// address."""
    started = time.perf_counter()
    model, files = read_with_files(*locate(path))
    log.info("read %s in %.3f s", files.address, time.perf_counter() - started)
    return model


def locate(path: str | os.PathLike[str]) -> tuple[Path, str]:
    """Where the model is on this machine, and the address that finds it from any process."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a model file or folder, not {type(path).__name__}")
    if isinstance(path, str) and path.startswith(_HUB_PREFIX):
        try:
            from lite_core.hub import fetch  # it imports an optional dependency
        except ImportError:
            raise ModelError('hf:// needs the hub extra: in a clone of Lite, run `pip install ".[hub]"`') from None
        return fetch(path, plugins.installed().formats.values())
    address = os.path.abspath(os.path.expanduser(path))
    return Path(address), address


def read_with_files(location: Path, address: str) -> tuple[Model, ModelFiles]:
    try:
        if not location.exists():
            raise ModelError(f"{location}: no such file or folder")
        if not (location.is_dir() or location.is_file()):
            raise ModelError(f"{location} is neither an ordinary file nor a folder")
        formats = _formats_of(location)
        if len(formats) > 1:
            names = " and ".join(format.name for format in formats)
            raise ModelError(f"{location} holds models of more than one format ({names}); name the file to load")
        if not formats:
            raise ModelError(_why_unrecognised(location))
        files = ModelFiles(location, address)
        with files.recording():
            return _read(formats[0], location), files
    except OSError as error:
        raise_if_from_signal(error)
        raise ModelError(f"{error.filename or location}: {error.strerror or error}") from error
    except MemoryError:
        raise LimitError(f"{location}: out of memory while reading the model") from None


def _read(format: Format, location: Path) -> Model:
    """A reader takes any exception from a converter for a sign of a damaged file. It may be another plugin's bug."""
    try:
        return format.read(location, plugins.converters(format.name))
    except ModelError as error:
        cause: BaseException = error
        while isinstance(cause, LiteError) and (earlier := cause.__cause__ or cause.__context__):
            cause = earlier
        installed = plugins.installed()
        owner = installed.owners["format", format.name].name
        guests = [name for name in installed.authors_in_traceback(cause) if name != owner]
        if guests and not isinstance(cause, LiteError):
            raise ModelError(f'{error}, in a converter of plugin "{guests[-1]}"') from cause
        raise


def _formats_of(location: Path) -> list[Format]:
    """The formats that recognise a path. A bug in one format's test must not keep the others from loading."""
    installed, found = plugins.installed(), []
    for format in installed.formats.values():
        try:
            found += [format] if format.recognises(location) else []
        except (LiteError, OSError):
            raise
        except Exception as error:
            raise_if_from_signal(error)
            installed.owners["format", format.name].report(f"recognising {format.name} failed: {error!r}")
    return found


def _why_unrecognised(location: Path) -> str:
    installed = plugins.installed()
    entries = sorted(location.iterdir()) if location.is_dir() else [location]
    folders = [path for path in entries if path.is_dir()]
    if inner := [str(folder) for folder in folders[:100] if _formats_of(folder)]:
        return f"{location} holds no model itself. There is a model in {' and in '.join(inner[:5])}"
    problem = "holds no model" if location.is_dir() else "is not a model"
    sentences = [f"{location} {problem} in a format that is installed ({', '.join(installed.formats) or 'none'})."]
    for file in filter(Path.is_file, entries):
        if file == location or not (file.suffix == ".npz" or file.name.startswith(".")):
            with file.open("rb") as stream:
                if wrong := WrongFile.identify(stream.read(512)):
                    sentences.append(f"{file} is {wrong.value}.")
                    break
    return " ".join([*sentences, installed.advice("format")]).strip()
