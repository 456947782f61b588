"""The fields of ONNX's protobuf messages that Lite reads. The parser skips all others."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from lite_core import ModelError
from lite_core.toolkit.protobuf import message_classes

_MESSAGES = message_classes(
    Model="1 ir_version int64, 8 opsets Opset*, 14 metadata Entry*, 25 functions Function*",
    Opset="1 domain bytes, 2 version int64",
    Entry="1 key bytes, 2 value bytes",
    Function="1 name bytes, 4 inputs bytes*, 5 outputs bytes*, 7 nodes Node*, 9 opsets Opset*, 10 domain bytes, "
    "11 defaults Attribute*, 13 overload bytes",
    Graph="1 nodes Node*, 5 initializers Tensor*, 11 inputs Port*, 12 outputs Port*, 13 inferred Unread*, "
    "15 sparse_initializers Sparse*",
    Node="1 inputs bytes*, 2 outputs bytes*, 3 name bytes, 4 type bytes, 5 attributes Attribute*, 7 domain bytes, "
    "8 overload bytes",
    Attribute="1 name bytes, 2 float float, 3 int int64, 4 string bytes, 5 tensor Tensor, 6 graph Graph, "
    "7 floats float*, 8 ints int64*, 9 strings bytes*, 20 kind int32, 21 reference bytes, 22 sparse Sparse",
    Tensor="1 dims int64*, 2 element int32, 3 segment Unread, 4 floats float*, 5 int32s int32*, 7 int64s int64*, "
    "8 name bytes, 9 raw bytes, 10 doubles double*, 11 uint64s uint64*, 13 external Entry*, 14 is_external bool",
    Sparse="1 values Tensor, 2 indices Tensor, 3 dims int64*",
    Port="1 name bytes, 2 type Type",
    Type="1 tensor TensorType, 4 sequence Unread, 5 map Unread, 8 sparse Unread, 9 optional Optional",
    Optional="1 type Type",
    TensorType="1 element int32, 2 shape Shape",
    Shape="1 axes Axis*",
    Axis="1 size int64, 2 name bytes",
    Unread="",
)

_GRAPH_FIELD, _INITIALIZER_FIELD, _RAW_FIELD = 7, 5, 9
_INTEGER, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # wire types
_DAMAGED = "the model is truncated or damaged: it does not parse as protobuf"


class Messages(NamedTuple):
    model: Any
    graph: Any
    initializers: list[tuple[Any, memoryview | None]]
    """Those of the main graph, each with its raw bytes."""
    external: list[Any]
    """Every tensor, at any depth, whose data is in another file."""


def parse(stream: BinaryIO, *, with_weights: bool = True) -> Messages:
    """Protobuf would copy the initializers' raw bytes twice, so they are cut out before it sees them."""
    try:
        rest, graphs = _cut(stream, range(stream.seek(0, os.SEEK_END)), _GRAPH_FIELD)
        if len(graphs) != 1:
            raise ModelError(f"the model is truncated or damaged: it has {len(graphs)} graphs, not one")
        nodes, tensors = _cut(stream, graphs[0], _INITIALIZER_FIELD)
        initializers = []
        for head, raws in (_cut(stream, tensor, _RAW_FIELD) for tensor in tensors):
            raw = read_raw(stream, raws[-1].start, len(raws[-1])) if raws and with_weights else None
            initializers.append((_MESSAGES["Tensor"].FromString(head), raw))
        model, graph = _MESSAGES["Model"].FromString(rest), _MESSAGES["Graph"].FromString(nodes)
    except (DecodeError, EOFError):
        raise ModelError(_DAMAGED) from None
    stored = [tensor for tensor, _ in initializers]
    if b"location" in nodes or b"location" in rest:  # which is rare, and the walk is slow
        stored += _tensors_of_graph(graph)
        for function in model.functions:
            stored += _tensors_of_attributes([*function.defaults, *_attributes(function.nodes)])
    return Messages(model, graph, initializers, [tensor for tensor in stored if tensor.is_external])


def read_raw(stream: BinaryIO, offset: int, length: int) -> memoryview:
    """In aligned memory of its own, so that an array can use it as it is, and free it alone."""
    raw = np.empty(length, np.uint8).data
    stream.seek(offset)
    if stream.readinto(raw) != length:  # type: ignore[attr-defined]
        raise ModelError(_DAMAGED)
    return raw.toreadonly()


def _attributes(nodes: Iterable[Any]) -> Iterator[Any]:
    return (attribute for node in nodes for attribute in node.attributes)


def _tensors_of_graph(graph: Any) -> Iterator[Any]:
    yield from graph.initializers
    for sparse in graph.sparse_initializers:
        yield from (sparse.values, sparse.indices)
    yield from _tensors_of_attributes(_attributes(graph.nodes))


def _tensors_of_attributes(attributes: Iterable[Any]) -> Iterator[Any]:
    for attribute in attributes:
        yield from (attribute.tensor, attribute.sparse.values, attribute.sparse.indices)
        if attribute.HasField("graph"):
            yield from _tensors_of_graph(attribute.graph)


def _cut(stream: BinaryIO, message: range, number: int) -> tuple[bytes, list[range]]:
    """A message without the fields of one number, and where in the file their contents lie."""
    kept, found = [], []
    kept_from = start = message.start
    while start < message.stop:
        stream.seek(start)
        tag, tag_size = _varint(stream)
        if (wire_type := tag & 7) in _FIXED_SIZES:
            end = start + tag_size + _FIXED_SIZES[wire_type]
        elif wire_type in (_INTEGER, _BYTES) and tag > 7:
            value, value_size = _varint(stream)
            end = start + tag_size + value_size + (value if wire_type == _BYTES else 0)
            if tag == number << 3 | _BYTES:
                kept.append(range(kept_from, start))
                found.append(range(end - value, end))
                kept_from = end
        else:
            raise DecodeError
        start = end
    if start > message.stop:
        raise EOFError
    pieces = []
    for piece in filter(None, [*kept, range(kept_from, message.stop)]):
        stream.seek(piece.start)
        pieces.append(stream.read(len(piece)))
    return b"".join(pieces), found


def _varint(stream: BinaryIO) -> tuple[int, int]:
    """Its value, and its size in bytes."""
    value = 0
    for position in range(10):
        if not (byte := stream.read(1)):
            raise EOFError
        value |= (byte[0] & 0x7F) << 7 * position
        if byte[0] < 0x80:
            return value, position + 1
    raise DecodeError
