"""Weight files: runs of unnamed tensor records, tied to the program only by their order."""

import functools
import io
import math
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from lite_core import ModelError, raise_if_from_signal
from lite_core.backend import Device
from lite_core.toolkit.protobuf import fields
from lite_paddle.formats.program import MAX_LOD_LEVELS, Variable, element_type

HOST = Device("host")
_MAX_RANK = 32
_LONGEST_DESCRIPTION = 1024
_ELEMENT_FIELD, _SIZE_FIELD = 1, 2
_MISMATCH = "the weights belong to another model"


def read_weights(file: BinaryIO, variables: Sequence[Variable]) -> dict[str, np.ndarray]:
    """Read one record for each variable, and check that the file holds exactly those."""
    records = _Records(file)
    weights: dict[str, np.ndarray] = {}
    for variable in variables:
        if not records.left:
            raise ModelError(
                f"it holds {len(weights)} of the {len(variables)} tensors that the program needs: "
                f"it is truncated, or {_MISMATCH}"
            )
        weights[variable.name] = records.read(variable)
    if records.left:
        raise ModelError(f"{records.left} bytes are left after the program's {len(variables)} tensors: {_MISMATCH}")
    return weights


def _fits(stored: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    """Paddle's quantisers store scales with other axes of size one than they declare, so those do not count."""
    if stored == declared or min(declared, default=0) < 0:
        return True
    return [n for n in stored if n != 1] == [n for n in declared if n != 1]


def is_possible_shape(shape: Sequence[int]) -> bool:
    return len(shape) <= _MAX_RANK and min(shape, default=0) >= 0 and math.prod(size or 1 for size in shape) < 1 << 56


def _damaged(name: str) -> ModelError:
    return ModelError(f"the record of {name!r} is damaged, or this is not a Paddle weight file")


@functools.lru_cache(maxsize=256)
def _described(message: bytes) -> tuple[int, tuple[int, ...]]:
    """The element type and shape in a TensorDesc. It is read without protobuf, which JSON programs never import."""
    element, shape = 0, []
    for number, value, _ in fields(memoryview(message)):
        if not isinstance(value, int):
            raise ValueError("its fields are all integers")
        if number == _ELEMENT_FIELD:
            element = value
        elif number == _SIZE_FIELD:
            shape.append(value)
    if not is_possible_shape(shape):
        raise ValueError("no tensor has this shape")
    return element, tuple(shape)


class _Records:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.left = file.seek(0, io.SEEK_END)
        file.seek(0)

    def read(self, variable: Variable) -> np.ndarray:
        dtype, shape = self._header(variable.name)
        is_scratch = dtype == np.uint8 and math.prod(variable.shape) <= 1  # RNN buffers declare no size
        if not is_scratch and not _fits(shape, variable.shape):
            raise ModelError(
                f"{variable.name!r} has shape {list(variable.shape)} in the program and {list(shape)} here: {_MISMATCH}"
            )
        self._take(nbytes := math.prod(shape) * dtype.itemsize, variable.name)
        # Records are not aligned, so each is read into memory of its own, which a kernel can use as it is.
        raw = HOST.allocate(nbytes)
        self.file.readinto(raw)  # type: ignore[attr-defined]
        return (raw != 0 if dtype.kind == "b" else raw.view(dtype)).reshape(shape)

    def _header(self, name: str) -> tuple[np.dtype, tuple[int, ...]]:
        version, lod_levels = struct.unpack("<IQ", self._bytes(12, name))
        if version or lod_levels > MAX_LOD_LEVELS:
            raise _damaged(name)
        for _ in range(lod_levels):
            self._bytes(int.from_bytes(self._bytes(8, name), "little"), name)
        version, length = struct.unpack("<II", self._bytes(8, name))
        if version or length > _LONGEST_DESCRIPTION:
            raise _damaged(name)
        try:
            element, shape = _described(self._bytes(length, name))
        except ValueError as error:
            raise_if_from_signal(error)
            raise _damaged(name) from None
        return element_type(element), shape

    def _take(self, count: int, name: str) -> None:
        if count > self.left:
            raise ModelError(f"it is truncated: {name!r} needs {count} more bytes, and {self.left} are left")
        self.left -= count

    def _bytes(self, count: int, name: str) -> bytes:
        self._take(count, name)
        return self.file.read(count)
