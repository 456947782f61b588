"""Mapping a model's file and its external weights into memory."""

import mmap
import os
from pathlib import Path, PurePosixPath, PureWindowsPath

from lite_core import ModelError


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
