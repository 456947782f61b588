"""Reading protobuf, for formats that need only some of a file's fields.

The core does not depend on protobuf: a plugin that calls `message_classes` declares it.
"""

from collections.abc import Iterator
from typing import Any

__all__ = ["fields", "message_classes", "text", "varint"]


def message_classes(**messages: str) -> dict[str, Any]:
    """A class for each message, given as "number name type, ...", with * after the type of a repeated field."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto")
    for message_name, listing in messages.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind in map(str.split, filter(None, listing.split(","))):
            label = field_proto.LABEL_REPEATED if kind.endswith("*") else field_proto.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            kind = kind.rstrip("*")
            if kind in messages:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field_proto, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages}


def text(data: bytes) -> str:
    """Declare strings as bytes and decode them with this, since files need not hold valid UTF-8."""
    return data.decode(errors="backslashreplace")


def fields(message: memoryview) -> Iterator[tuple[int, int | memoryview, int]]:
    """Each field's number, its integer or its bytes, and where it ends. Nothing is copied.

    Raises `ValueError` for a damaged message.
    """
    position = 0
    while position < len(message):
        tag, position = varint(message, position)
        if tag < 8 or tag & 7 not in (0, 1, 2, 5):
            raise ValueError(f"{tag} is not a field's tag")
        if tag & 7 == 0:
            number, position = varint(message, position)
            yield tag >> 3, number, position
            continue
        length, start = varint(message, position) if tag & 7 == 2 else (8 if tag & 7 == 1 else 4, position)
        if (position := start + length) > len(message):
            raise ValueError("a field is cut short")
        yield tag >> 3, message[start:position], position


def varint(data: bytes | memoryview, start: int) -> tuple[int, int]:
    """The integer at `start`, and where it ends. Raises `ValueError` if it is cut short."""
    value = 0
    for position in range(start, min(start + 10, len(data))):
        byte = data[position]
        value |= (byte & 0x7F) << 7 * (position - start)
        if byte < 0x80:
            return value, position + 1
    raise ValueError("an integer is cut short")
