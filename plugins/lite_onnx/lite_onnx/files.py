"""Reading a model's file and its external weights into memory.

Nothing is mapped: a mapped file that is overwritten changes the model, and one that is truncated kills the process.
"""

from __future__ import annotations

import io
import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO, NamedTuple

import numpy as np

from lite_core import LiteError, ModelError, WrongFile, limits, open_model_file
from lite_core.toolkit.protobuf import text
from lite_onnx import schema
from lite_onnx.messages import GraphProto, ModelProto, TensorProto
from lite_onnx.overrides import Overrides
from lite_onnx.tensors import Extent, Weights, extent_of, is_readable


class Parsed(NamedTuple):
    """A model's messages, without the data of its large and external tensors."""

    model: ModelProto
    graph: GraphProto


def parse_file(file: Path) -> tuple[Parsed, Weights]:
    with open_model_file(file) as stream:
        return _parse(stream, file)


def parse_bytes(content: bytes) -> tuple[Parsed, Weights]:
    return _parse(io.BytesIO(content), None)


def _parse(stream: BinaryIO, file: Path | None) -> tuple[Parsed, Weights]:
    model, graph, cuts, external = schema.parse(stream)
    overrides = Overrides.current()
    given = overrides.apply(model, graph)
    inline: Weights = {cut.start: schema.read_raw(stream, cut.start, len(cut)) for cut in cuts}
    if overrides.weights_folder:
        file = overrides.weights_folder / (file.name if file else "model.onnx")
    external = [tensor for tensor in external if tensor.is_external]  # an override may have replaced its data
    return Parsed(model, graph), {**inline, **given, **_read_external(external, file, overrides)}


def external_files(file: Path) -> set[str]:
    """The files that a model names, relative to its folder."""
    with file.open("rb") as stream:
        return set(_by_location(schema.parse(stream).external))


def _by_location(tensors: Iterable[TensorProto]) -> dict[str, dict[Extent, TensorProto]]:
    found: dict[str, dict[Extent, TensorProto]] = {}
    for tensor in filter(is_readable, tensors):  # the translation reports the others
        with _naming(tensor):
            extent = extent_of(tensor)
        found.setdefault(extent.location, {})[extent] = tensor
    return found


def _read_external(tensors: Iterable[TensorProto], model: Path | None, overrides: Overrides) -> Weights:
    data: dict[Extent | int, np.ndarray] = {}
    for location, extents in _by_location(tensors).items():
        with _naming(next(iter(extents.values()))):
            if (content := overrides.files.get(posixpath.normpath(location))) is None:
                overrides.weight_files[location] = _locate(location, model)
        with open_model_file(overrides.weight_files[location]) if content is None else io.BytesIO(content) as stream:
            wrong, size = WrongFile.identify(stream.read(512)), stream.seek(0, os.SEEK_END)
            is_short = any(extent.offset + extent.length > size for extent in extents)
            if wrong and (is_short or wrong in (WrongFile.LFS_POINTER, WrongFile.WEB_PAGE)):
                raise ModelError(f'"{location}" is {wrong.value}')  # raw weights may begin as an archive does
            for extent, tensor in extents.items():
                if (end := extent.offset + extent.length) > size:
                    with _naming(tensor):
                        raise ModelError(f"its data ends at byte {end:,} of {location!r}, which has {size:,}")
            if (total := sum(extent.length for extent in extents)) > size:  # they overlap, and each gets a copy
                limits.check_memory(total)
            for extent in sorted(extents):
                data[extent] = schema.read_raw(stream, extent.offset, extent.length)
    return data


@contextmanager
def _naming(tensor: TensorProto) -> Iterator[None]:
    try:
        yield
    except LiteError as error:
        raise type(error)(f'weight "{text(tensor.name)}": {error}') from None


def _locate(location: str, model: Path | None) -> Path:
    if model is None:
        raise ModelError(f'its data is in the file "{location}", so the model must be loaded from a path')
    outside = ModelError(f"its data is in {location!r}, which is outside the model's folder")
    spellings = PurePosixPath(location), PureWindowsPath(location)
    if "\0" in location or any(path.anchor or ".." in path.parts for path in spellings):
        raise outside
    file, folder = Path(os.path.realpath(model.parent / location)), model.parent.resolve()
    is_beside_model = file.is_relative_to(folder) or file.parent == model.resolve().parent
    if not is_beside_model and not any(map(file.is_relative_to, _blob_stores(folder))):
        raise outside
    if not os.path.isfile(file):
        raise ModelError(f"its data is in {location!r}, which is missing from {model.parent}")
    return model.parent / location


def _blob_stores(folder: Path) -> Iterator[Path]:
    """In the hub's cache, CACHE/REPOSITORY/snapshots holds only links: to the repository's blobs, or to the cache's."""
    for snapshots in folder.parents:
        if snapshots.name == "snapshots" and "--" in snapshots.parent.name:
            yield snapshots.parent / "blobs"
            yield snapshots.parent.parent / "blobs"
