"""Cutting the data of large tensors out of a file before protobuf parses it.

Protobuf would hold two more copies of each weight, and none of them could be freed alone.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from lite_core.toolkit.protobuf import varint

RAW_AT, FLOATS_AT = 536_870_901, 536_870_902
"""Fields of our own. Each takes the place of a tensor's data, and holds its offset in the file."""

_REPLACED = {9: RAW_AT, 4: FLOATS_AT}
_LEADS_TO_TENSORS = {
    "Model": {7: "Graph", 25: "Function"},
    "Function": {7: "Node", 11: "Attribute"},
    "Graph": {1: "Node", 5: "Tensor"},
    "Node": {5: "Attribute"},
    "Attribute": {5: "Tensor", 6: "Graph"},
}
_MIN_BYTES = 1024
_MAX_DEPTH = 100  # protobuf refuses more
_INTEGER, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # wire types


class _Field(NamedTuple):
    number: int
    start: int
    content: range


def without_weights(stream: BinaryIO) -> tuple[bytes, list[range]]:
    """The model's message without the large tensors' data, and that data's ranges in the file.

    Raises `DecodeError` or `ValueError` for a damaged file.
    """
    cuts: list[range] = []
    return _rewritten(stream, "Model", range(stream.seek(0, os.SEEK_END)), cuts, 0), cuts


def _rewritten(stream: BinaryIO, kind: str, message: range, cuts: list[range], depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise DecodeError
    pieces, kept_from = [], message.start
    for number, start, content in _fields_to_rewrite(stream, kind, message):
        pieces.append(_read(stream, kept_from, start))
        if kind == "Tensor":
            cuts.append(content)
            pieces += _encoded_varint(_REPLACED[number] << 3 | _INTEGER), _encoded_varint(content.start)
        else:
            inner = _rewritten(stream, _LEADS_TO_TENSORS[kind][number], content, cuts, depth + 1)
            pieces += _encoded_varint(number << 3 | _BYTES), _encoded_varint(len(inner)), inner
        kept_from = content.stop
    return b"".join([*pieces, _read(stream, kept_from, message.stop)])


def _fields_to_rewrite(stream: BinaryIO, kind: str, message: range) -> list[_Field]:
    if kind != "Tensor":
        return [field for field in _fields(stream, message, _MIN_BYTES) if field.number in _LEADS_TO_TENSORS[kind]]
    data = []
    for field in _fields(stream, message, 0):
        if field.number in _REPLACED:
            data.append(field)
        if len(data) > 1:  # it comes in pieces, which only protobuf can join
            return []
    return [field for field in data if len(field.content) >= _MIN_BYTES]


def _fields(stream: BinaryIO, message: range, min_bytes: int) -> Iterator[_Field]:
    """The fields whose content has at least `min_bytes`. A numeric field has none."""
    start = message.start
    while start < message.stop:
        header = _read(stream, start, start + 20)
        tag, size = varint(header, 0)
        length = 0
        if (wire_type := tag & 7) in _FIXED_SIZES:
            size += _FIXED_SIZES[wire_type]
        elif wire_type in (_INTEGER, _BYTES) and tag > 7:
            value, size = varint(header, size)
            length = value if wire_type == _BYTES else 0
        else:
            raise DecodeError
        if (end := start + size + length) > message.stop:
            raise DecodeError
        if length >= min_bytes:
            yield _Field(tag >> 3, start, range(end - length, end))
        start = end


def _read(stream: BinaryIO, start: int, stop: int) -> bytes:
    stream.seek(start)
    return stream.read(stop - start)


def _encoded_varint(value: int) -> bytes:
    groups = bytearray()
    while value >= 0x80:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*groups, value])
