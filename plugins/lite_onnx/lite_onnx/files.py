"""Finding the model in a folder, and its weight files."""

from __future__ import annotations

import mmap
import os
from pathlib import Path, PurePosixPath, PureWindowsPath

from lite_core import ModelError

# A model starts with its IR version, which is field 1, and then has another of its fields.
_IR_VERSION_TAG = 0x08
_NEXT_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42\x72"


def _is_model(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        head = stream.read(3)
    return len(head) == 3 and head[0] == _IR_VERSION_TAG and 0 < head[1] < 0x40 and head[2] in _NEXT_TAGS


def _models_in(folder: Path) -> list[Path]:
    """Three bytes of a weight file can look like a model, so in a folder the name counts too."""
    return sorted(file for file in folder.iterdir() if file.suffix.lower() == ".onnx" and _is_model(file))


def looks_like_onnx(path: Path) -> bool:
    return bool(_models_in(path)) if path.is_dir() else _is_model(path)


def find_model(path: Path) -> Path:
    models = _models_in(path) if path.is_dir() else [path]
    if len(models) > 1:
        raise ModelError(f"{path} holds several models ({', '.join(m.name for m in models)}); name the file to load")
    return models[0]


def mapped(file: Path) -> memoryview:
    with file.open("rb") as stream:
        is_empty = os.fstat(stream.fileno()).st_size == 0
        return memoryview(b"" if is_empty else mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))


class WeightFiles:
    """The files that lie with a model, each mapped once. `model` is None for a model that came as bytes."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._mapped: dict[str, memoryview] = {}

    def open(self, location: str) -> memoryview:
        if location not in self._mapped:
            content = self._mapped[location] = mapped(self._locate(location))
            if content[:23] == b"version https://git-lfs":
                raise ModelError(f'"{location}" is a Git LFS pointer, not the file itself; run `git lfs pull`')
        return self._mapped[location]

    def _locate(self, location: str) -> Path:
        if self._model is None:
            raise ModelError(f'its data is in the file "{location}", so the model must be loaded from a path')
        outside = ModelError(f"its data is in {location!r}, which is outside the model's folder")
        spellings = PurePosixPath(location), PureWindowsPath(location)
        if "\0" in location or any(path.anchor or ".." in path.parts for path in spellings):
            raise outside
        file = Path(os.path.realpath(self._model.parent / location))
        # In the hub's cache, the model and its weights are both links into one folder of blobs.
        if not file.is_relative_to(self._model.parent.resolve()) and file.parent != self._model.resolve().parent:
            raise outside
        if not os.path.isfile(file):
            raise ModelError(f"its data is in {location!r}, which is missing from {self._model.parent}")
        return file
