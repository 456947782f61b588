"""Reading inputs from files."""

from __future__ import annotations

import argparse
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from lite_core.backend.tensor import Tensor
from lite_core.cli.images import add_image_options, given_image_options, preprocessing_for, read_image, read_pixels
from lite_core.cli.options import draw_shapes, user_path
from lite_core.diagnostics import random_inputs
from lite_core.errors import InputError
from lite_core.graph import Signature
from lite_core.preprocessing import Image
from lite_core.signals import raise_if_from_signal

Call = list[tuple[str | None, Path]]
"""The files of one call, each with the input that it was named for, if any."""
Sample = Mapping[str, np.ndarray | Tensor]

_ARRAY_MAGIC = (b"\x93NUMPY", b"PK")
_FOLDER_FILES = ("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r")


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="an image, .npy or .npz file, NAME=FILE, or a folder of files; without any, inputs are made up",
    )
    add_image_options(parser)


def plan_calls(options: argparse.Namespace, ports: Sequence[Signature]) -> list[Call]:
    """Group the files into calls. Each is a call, unless they are the separate inputs of a model with several."""
    files: Call = []
    has_folder = False
    for argument in options.inputs:
        name = next((port.name for port in ports if argument.startswith(f"{port.name}=")), None)
        path = user_path(argument.removeprefix(f"{name}=") if name else argument)
        if not path.is_dir():
            files.append((name, path))
        elif found := sorted(filter(_is_input, path.iterdir())):
            files, has_folder = files + [(name, file) for file in found], True
        else:
            raise InputError(f"{path} holds no files")
    if files and options.shape:
        raise InputError("--shape is for made-up inputs; use --size to resize an image")
    if (unused := given_image_options(options)) and not any(_may_be_image(path) for _, path in files):
        raise InputError(f"no input is an image, so {' and '.join(unused)} would do nothing")
    are_whole_calls = len(ports) == 1 or has_folder or all(path.suffix.lower() == ".npz" for _, path in files)
    return [[file] for file in files] if are_whole_calls else [files]


def image_inputs(calls: Sequence[Call], ports: Sequence[Signature], options: argparse.Namespace) -> dict[str, Image]:
    """The inputs that get only images of 8 bits, which the device can normalise."""
    if not all(map(_may_be_image, input_files(calls))):  # an archive may hold any input
        return {}
    paths: dict[str | None, list[Path]] = {}
    for call in calls:
        named = dict(call)
        unnamed = (port.name for port in ports if port.name not in named)
        for name, path in call:
            paths.setdefault(name or next(unnamed, None), []).append(path)
    return {port.name: image for port in ports if (image := preprocessing_for(port, paths.get(port.name, ()), options))}


def read_call(
    call: Call, ports: Sequence[Signature], options: argparse.Namespace, images: Container[str] = ()
) -> Sample:
    """`images` names the inputs that are a `lite.Image`."""
    sample: dict[str, np.ndarray | Tensor] = {}
    for name, path in sorted(call, key=lambda file: file[0] is None):
        port = next((port for port in ports if port.name == name or (name is None and port.name not in sample)), None)
        try:
            if port is None:
                raise InputError(f"the model has only {len(ports)} input(s)")
            pixels = {port.name: read_pixels(path, port, options)} if port.name in images else None
            for key, value in (pixels or _read_file(path, port, ports, options)).items():
                if sample.setdefault(key, value) is not value:
                    raise InputError(f'input "{key}" was given twice')
        except (InputError, OSError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    return sample


def one_sample(calls: Sequence[Call], ports: Sequence[Signature], options: argparse.Namespace, seed: int = 0) -> Sample:
    """The inputs for a command that makes one call, or repeats it."""
    if len(calls) > 1:
        raise InputError(f"this command takes the inputs of one call, not of {len(calls)}")
    return read_call(calls[0], ports, options) if calls else random_inputs(ports, draw_shapes(options, ports, seed))


def input_files(calls: Iterable[Call]) -> list[Path]:
    return [path for call in calls for _, path in call]


def _is_input(file: Path) -> bool:
    """False for subfolders, and for the files that file managers and browsers leave behind."""
    name = file.name.lower()
    return not (name.startswith(".") or name in _FOLDER_FILES or name.endswith(":zone.identifier") or file.is_dir())


def _is_array(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6).startswith(_ARRAY_MAGIC)


def _may_be_image(path: Path) -> bool:
    """A file that cannot be read is reported when its turn comes."""
    return not (path.is_file() and os.access(path, os.R_OK) and _is_array(path))


def _read_file(path: Path, port: Signature, ports: Sequence[Signature], options: argparse.Namespace) -> Sample:
    if not _is_array(path):
        return {port.name: read_image(path, port, options)}
    with path.open("rb") as file:
        try:
            content = np.load(file, allow_pickle=False)
            arrays = {port.name: content} if isinstance(content, np.ndarray) else dict(content)
        except Exception as error:  # a damaged archive raises many kinds
            raise_if_from_signal(error)
            raise InputError(f"it is not a readable .npy or .npz file ({error})") from None
    if list(arrays) == [f"arr_{i}" for i in range(len(arrays))] and len(arrays) == len(ports):
        arrays = dict(zip((port.name for port in ports), arrays.values()))
    for name, levels in ((port.name, port.lod_level) for port in ports if port.name in arrays):
        if lod := [arrays.pop(f"{name}.lod{level}") for level in range(levels) if f"{name}.lod{level}" in arrays]:
            arrays[name] = Tensor.from_numpy(arrays[name], lod)
    return arrays
