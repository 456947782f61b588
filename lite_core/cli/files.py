"""Reading inputs from files and writing outputs to them."""

from __future__ import annotations

import argparse
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lite_core.cli.images import add_image_options, read_image
from lite_core.cli.options import draw_shapes
from lite_core.diagnostics import random_inputs
from lite_core.errors import InputError
from lite_core.graph import Signature
from lite_core.tensor import Tensor

Call = list[tuple[str | None, Path]]
"""The files of one call, each with the input that it was named for, if any."""

_ARRAY_MAGIC = (b"\x93NUMPY", b"PK")


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="an image, .npy or .npz file, NAME=FILE, or a folder of files; without any, inputs are made up",
    )
    add_image_options(parser)


def plan_calls(arguments: Sequence[str], ports: Sequence[Signature]) -> list[Call]:
    """Files go to one call if the model has several inputs, and else each to its own, as do those of a folder."""
    files: Call = []
    has_folder = False
    for argument in arguments:
        name = next((port.name for port in ports if argument.startswith(f"{port.name}=")), None)
        path = Path(argument.removeprefix(f"{name}=") if name else argument)
        if not path.is_dir():
            files.append((name, path))
        elif found := sorted(file for file in path.iterdir() if not file.is_dir() and not file.name.startswith(".")):
            files, has_folder = files + [(name, file) for file in found], True
        else:
            raise InputError(f"{path} holds no files")
    are_whole_calls = len(ports) == 1 or has_folder or all(path.suffix == ".npz" for _, path in files)
    return [[file] for file in files] if are_whole_calls else [files]


def read_call(call: Call, ports: Sequence[Signature], options: argparse.Namespace) -> dict[str, Any]:
    sample: dict[str, Any] = {}
    for name, path in sorted(call, key=lambda file: file[0] is None):
        port = next((port for port in ports if port.name == name or (name is None and port.name not in sample)), None)
        try:
            if port is None:
                raise InputError(f"the model has only {len(ports)} input(s)")
            for key, value in _read_file(path, port, ports, options).items():
                if sample.setdefault(key, value) is not value:
                    raise InputError(f'input "{key}" was given twice')
        except (InputError, OSError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    return sample


def one_sample(options: argparse.Namespace, ports: Sequence[Signature], seed: int = 0) -> dict[str, Any]:
    """The inputs of a command that makes one kind of call."""
    calls = plan_calls(options.inputs, ports)
    if len(calls) > 1:
        raise InputError(f"this command takes the inputs of one call, not of {len(calls)}")
    if calls and options.shape:
        raise InputError("--shape is for made-up inputs; use --size to resize an image")
    return read_call(calls[0], ports, options) if calls else random_inputs(ports, draw_shapes(options, ports, seed))


def save_outputs(path: Path, ports: Sequence[Signature], outputs: Sequence[Tensor]) -> None:
    """A .npy file for a lone output, else a .npz file by name, with level i of a LoD under NAME.lodi."""
    arrays: dict[str, np.ndarray] = {}
    for i, (port, tensor) in enumerate(zip(ports, outputs)):
        name = f"{port.name}.{i}" if port.name in arrays else port.name
        arrays[name] = tensor.numpy(copy=False)
        arrays.update({f"{name}.lod{level}": np.array(offsets) for level, offsets in enumerate(tensor.lod)})
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        if len(arrays) != 1:
            raise InputError(f"there are {len(arrays)} arrays to save, so give --save a .npz file")
        np.save(path, outputs[0].numpy(copy=False))
        return
    with zipfile.ZipFile(path, "w") as archive:  # np.savez cannot take every name
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _read_file(path: Path, port: Signature, ports: Sequence[Signature], options: argparse.Namespace) -> dict[str, Any]:
    with path.open("rb") as file:
        if not file.read(6).startswith(_ARRAY_MAGIC):
            return {port.name: read_image(path, port, options)}
        file.seek(0)
        try:
            content = np.load(file, allow_pickle=False)
            arrays = {port.name: content} if isinstance(content, np.ndarray) else dict(content)
        except Exception as error:  # a damaged archive raises many kinds
            raise InputError(f"it is not a readable .npy or .npz file ({error})") from None
    if list(arrays) == [f"arr_{i}" for i in range(len(arrays))] and len(arrays) == len(ports):
        arrays = dict(zip((port.name for port in ports), arrays.values()))
    for name, levels in ((port.name, port.lod_level) for port in ports if port.name in arrays):
        if lod := [arrays.pop(f"{name}.lod{level}") for level in range(levels) if f"{name}.lod{level}" in arrays]:
            arrays[name] = Tensor.from_numpy(arrays[name], lod)
    return arrays
