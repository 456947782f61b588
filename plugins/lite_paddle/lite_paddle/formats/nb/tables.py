"""FlatBuffers tables, read with the checks that the `flatbuffers` package leaves to its caller."""

from __future__ import annotations

import struct

import numpy as np
from flatbuffers import encode, packer
from flatbuffers.table import Table as UncheckedTable

_OFFSET = packer.uoffset
_FIRST_FIELD, _MOST_FIELDS = 4, 16

DAMAGE = (struct.error, TypeError, ValueError)
"""What reading a damaged buffer raises."""


class Buffer:
    """Offsets can point many times at one object, so that a small file describes a huge one.

    Paddle-Lite shares nothing but vtables. Each object that is read is therefore charged to the buffer's size.
    """

    def __init__(self, data: memoryview) -> None:
        self.data = data
        self._unread = len(data)
        self._vtables: dict[int, list[int]] = {}

    def root(self) -> Table:
        return self.table(0)

    def table(self, pointer: int) -> Table:
        self._charge(_OFFSET.size)
        position = pointer + _OFFSET.unpack_from(self.data, pointer)[0]
        vtable = position - packer.soffset.unpack_from(self.data, position)[0]
        if vtable not in self._vtables:
            table = UncheckedTable(self.data, position)
            self._vtables[vtable] = [table.Offset(_FIRST_FIELD + 2 * field) for field in range(_MOST_FIELDS)]
        return Table(self, position, self._vtables[vtable])

    def vector(self, pointer: int, item_size: int) -> range:
        """The position of each item."""
        start = pointer + _OFFSET.unpack_from(self.data, pointer)[0] + _OFFSET.size
        size = _OFFSET.unpack_from(self.data, start - _OFFSET.size)[0] * item_size
        if start + size > len(self.data):
            raise ValueError("a vector is cut short")
        self._charge(_OFFSET.size + size)
        return range(start, start + size, item_size)

    def string(self, pointer: int) -> str:
        span = self.vector(pointer, 1)
        return str(self.data[span.start : span.stop], "utf-8", "backslashreplace")

    def _charge(self, size: int) -> None:
        self._unread -= size
        if self._unread < 0:
            raise ValueError("objects overlap")


class Table:
    """Fields are numbered from 0, in the schema's order. One that is absent is zero, empty or None."""

    __slots__ = ("_buffer", "_offsets", "_position")

    def __init__(self, buffer: Buffer, position: int, offsets: list[int]) -> None:
        self._buffer, self._position, self._offsets = buffer, position, offsets

    def integer(self, field: int, kind: struct.Struct = packer.int32) -> int:
        offset = self._offsets[field]
        return kind.unpack_from(self._buffer.data, self._position + offset)[0] if offset else 0

    def real(self, field: int, kind: struct.Struct = packer.float32) -> float:
        return float(self.integer(field, kind))

    def string(self, field: int) -> str:
        offset = self._offsets[field]
        return self._buffer.string(self._position + offset) if offset else ""

    def table(self, field: int) -> Table | None:
        offset = self._offsets[field]
        return self._buffer.table(self._position + offset) if offset else None

    def array(self, field: int, dtype: str) -> np.ndarray:
        """A view of a vector of numbers."""
        items = self._items(field, np.dtype(dtype).itemsize)
        return encode.GetVectorAsNumpy(dtype, self._buffer.data, len(items), items.start)

    def strings(self, field: int) -> list[str]:
        return list(map(self._buffer.string, self._items(field, _OFFSET.size)))

    def tables(self, field: int) -> list[Table]:
        return list(map(self._buffer.table, self._items(field, _OFFSET.size)))

    def _items(self, field: int, size: int) -> range:
        offset = self._offsets[field]
        return self._buffer.vector(self._position + offset, size) if offset else range(0)
