"""LoRA adapters: weights that a call gives the model as further inputs."""

from __future__ import annotations

import os
import struct
from pathlib import Path

import numpy as np

from lite_core import ModelError
from lite_onnx.ort import errors
from lite_onnx.ort.values import OrtValue, element_type_of

# The file is a FlatBuffer. These are the positions of the fields in its two tables.
_FORMAT_VERSION, _PARAMETERS = 0, 3
_NAME, _DIMS, _ELEMENT, _DATA = range(4)


class LoraAdapter:
    def __init__(self) -> None:
        self._parameters: dict[str, OrtValue] = {}

    @errors.raising(RuntimeError)
    def Load(self, file_path: str | os.PathLike[str], /) -> None:
        """Read an .onnx_adapter file."""
        try:
            content = Path(file_path).read_bytes()
        except OSError as error:
            raise ModelError(f"{file_path}: {error.strerror}") from None
        try:
            adapter = _Table(content, 0)
            if content[4:8] != b"TORT" or adapter.integer(_FORMAT_VERSION) != 1:
                raise ModelError(f"{file_path} is not an adapter in version 1 of ONNX Runtime's format")
            self._parameters = dict(map(_parameter, adapter.tables(_PARAMETERS)))
        except (struct.error, ValueError):
            raise ModelError(f"the adapter {file_path} is truncated or damaged") from None


def _parameter(table: _Table) -> tuple[str, OrtValue]:
    dtype, element = element_type_of(table.integer(_ELEMENT))
    array = table.vector(_DATA, "u1").copy().view(dtype).reshape(table.vector(_DIMS, "<i8"))
    return table.vector(_NAME, "u1").tobytes().decode(), OrtValue(array, element)


class _Table:
    """The FlatBuffers table that the offset at `reference` leads to."""

    def __init__(self, content: bytes, reference: int) -> None:
        self._content = content
        self._start = reference + self._number("I", reference)
        self._vtable = self._start - self._number("i", self._start)

    def integer(self, field: int) -> int:
        return self._number("i", at) if (at := self._find(field)) else 0

    def vector(self, field: int, dtype: str) -> np.ndarray:
        start, count = self._extent(field)
        return np.frombuffer(self._content, dtype, count, start)

    def tables(self, field: int) -> list[_Table]:
        start, count = self._extent(field)
        return [_Table(self._content, start + 4 * i) for i in range(count)]

    def _extent(self, field: int) -> tuple[int, int]:
        if not (at := self._find(field)):
            return 0, 0
        at += self._number("I", at)
        return at + 4, self._number("I", at)

    def _find(self, field: int) -> int:
        """Where the field is, or 0 if it is left out."""
        entry = 4 + 2 * field
        offset = self._number("H", self._vtable + entry) if entry < self._number("H", self._vtable) else 0
        return offset and self._start + offset

    def _number(self, code: str, at: int) -> int:
        return struct.unpack_from("<" + code, self._content, at)[0]
