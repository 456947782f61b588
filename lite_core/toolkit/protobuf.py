"""Protobuf messages from a few lines of text, for formats that read only some of a file's fields.

The core does not depend on protobuf: a plugin that calls this declares it.
"""

from typing import Any


def message_classes(**messages: str) -> dict[str, Any]:
    """A class for each message, given as "number name type, ...", with * after the type of a repeated field."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind in map(str.split, filter(None, fields.split(","))):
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
