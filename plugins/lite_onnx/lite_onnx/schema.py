"""The fields of ONNX's protobuf messages that Lite reads. The parser skips all others."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from lite_core import ModelError, raise_if_from_signal
from lite_core.backend import Device
from lite_core.toolkit.protobuf import message_classes
from lite_onnx.messages import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto
from lite_onnx.wire import FLOATS_AT, RAW_AT, without_weights

_MESSAGES = message_classes(
    Model="1 ir_version int64, 2 producer bytes, 4 domain bytes, 5 version int64, 6 description bytes, "
    "7 graphs Graph*, 8 opsets Opset*, 14 metadata Entry*, 25 functions Function*",
    Opset="1 domain bytes, 2 version int64",
    Entry="1 key bytes, 2 value bytes",
    Function="1 name bytes, 4 inputs bytes*, 5 outputs bytes*, 7 nodes Node*, 9 opsets Opset*, 10 domain bytes, "
    "11 defaults Attribute*, 13 overload bytes",
    Graph="1 nodes Node*, 2 name bytes, 5 initializers Tensor*, 10 description bytes, 11 inputs Port*, "
    "12 outputs Port*, 13 value_info Unread*, 15 sparse_initializers Sparse*",
    Node="1 inputs bytes*, 2 outputs bytes*, 3 name bytes, 4 type bytes, 5 attributes Attribute*, 7 domain bytes, "
    "8 overload bytes",
    Attribute="1 name bytes, 2 float float, 3 int int64, 4 string bytes, 5 tensor Tensor, 6 graph Graph, "
    "7 floats float*, 8 ints int64*, 9 strings bytes*, 20 kind int32, 21 reference bytes, 22 sparse Sparse",
    Tensor="1 dims int64*, 2 element int32, 3 segment Unread, 4 floats float*, 5 int32s int32*, 7 int64s int64*, "
    "8 name bytes, 9 raw bytes, 10 doubles double*, 11 uint64s uint64*, 13 external Entry*, 14 is_external bool, "
    f"{RAW_AT} raw_at int64, {FLOATS_AT} floats_at int64",
    Sparse="1 values Tensor, 2 indices Tensor, 3 dims int64*",
    Port="1 name bytes, 2 type Type",
    Type="1 tensor TensorType, 4 sequence Unread, 5 map Unread, 8 sparse Unread, 9 optional Optional",
    Optional="1 type Type",
    TensorType="1 element int32, 2 shape Shape",
    Shape="1 axes Axis*",
    Axis="1 size int64, 2 name bytes, 3 denotation bytes",
    Unread="",
)

_DAMAGED = "the model is truncated or damaged: it does not parse as protobuf"
_HOST = Device("host")


class Messages(NamedTuple):
    model: ModelProto
    graph: GraphProto
    cuts: list[range]
    """The ranges in the file of the large tensors' data, which was cut out of their messages."""
    external: list[TensorProto]
    """Every tensor, at any depth, whose data is in another file."""


def parse(stream: BinaryIO) -> Messages:
    try:
        content, cuts = without_weights(stream)
        model = _MESSAGES["Model"].FromString(content)
    except (DecodeError, ValueError) as error:
        raise_if_from_signal(error)
        raise ModelError(_DAMAGED) from None
    if len(model.graphs) != 1:
        raise ModelError(f"the model is truncated or damaged: it has {len(model.graphs)} graphs, not one")
    [graph] = model.graphs
    stored = list(graph.initializers)
    if b"location" in content:  # which is rare, and the walk is slow
        stored = list(_tensors_of_graph(graph))
        for function in model.functions:
            stored += _tensors_of_attributes([*function.defaults, *_attributes(function.nodes)])
    return Messages(model, graph, cuts, [tensor for tensor in stored if tensor.is_external])


def read_raw(stream: BinaryIO, offset: int, length: int) -> np.ndarray:
    """In aligned memory of its own, so that a kernel can use it as it is, and it can be freed alone."""
    raw = _HOST.allocate(length)
    stream.seek(offset)
    if stream.readinto(raw) != length:  # type: ignore[attr-defined]
        raise ModelError(_DAMAGED)
    raw.flags.writeable = False
    return raw


def _attributes(nodes: Iterable[NodeProto]) -> Iterator[AttributeProto]:
    return (attribute for node in nodes for attribute in node.attributes)


def _tensors_of_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializers
    for sparse in graph.sparse_initializers:
        yield from (sparse.values, sparse.indices)
    yield from _tensors_of_attributes(_attributes(graph.nodes))


def _tensors_of_attributes(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        yield from (attribute.tensor, attribute.sparse.values, attribute.sparse.indices)
        if attribute.HasField("graph"):
            yield from _tensors_of_graph(attribute.graph)
