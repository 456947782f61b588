"""The fields of ONNX's protobuf messages that Lite reads. The parser skips all others."""

from typing import Any

from google.protobuf.message import DecodeError

from lite_core import ModelError
from lite_core.toolkit.protobuf import fields, message_classes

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
    Type="1 tensor TensorType, 4 sequence Unread, 5 map Unread, 8 sparse Unread, 9 optional Unread",
    TensorType="1 element int32, 2 shape Shape",
    Shape="1 axes Axis*",
    Axis="1 size int64, 2 name bytes",
    Unread="",
)

_GRAPH_FIELD, _INITIALIZER_FIELD, _RAW_FIELD = 7, 5, 9
_DAMAGED = "the model is truncated or damaged: it does not parse as protobuf"


def parse(content: memoryview) -> tuple[Any, Any, list[tuple[Any, memoryview | None]]]:
    """The model, its graph, and each of that graph's initializers with its raw bytes.

    Protobuf would copy those bytes twice, so they are cut out before it sees them.
    """
    try:
        rest, graphs = _cut(content, _GRAPH_FIELD)
        if len(graphs) != 1:
            raise ModelError(f"the model is truncated or damaged: it has {len(graphs)} graphs, not one")
        graph, tensors = _cut(graphs[0], _INITIALIZER_FIELD)
        pieces = (_cut(tensor, _RAW_FIELD) for tensor in tensors)
        initializers = [(_MESSAGES["Tensor"].FromString(head), raw[-1] if raw else None) for head, raw in pieces]
        return _MESSAGES["Model"].FromString(rest), _MESSAGES["Graph"].FromString(graph), initializers
    except (DecodeError, ValueError):
        raise ModelError(_DAMAGED) from None


def _cut(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """A message without the fields of one number, and their contents."""
    kept, found = [], []
    kept_from = start = 0
    for field, content, end in fields(message):
        if field == number and isinstance(content, memoryview):
            kept.append(message[kept_from:start])
            found.append(content)
            kept_from = end
        start = end
    return b"".join([*kept, message[kept_from:]]), found
