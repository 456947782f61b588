"""Names for the types of ONNX's protobuf messages. `schema` makes their classes at run time, and lists their fields."""

from typing import Any, TypeAlias

ModelProto: TypeAlias = Any
OperatorSetIdProto: TypeAlias = Any
FunctionProto: TypeAlias = Any
GraphProto: TypeAlias = Any
NodeProto: TypeAlias = Any
AttributeProto: TypeAlias = Any
TensorProto: TypeAlias = Any
SparseTensorProto: TypeAlias = Any
ValueInfoProto: TypeAlias = Any
TensorTypeProto: TypeAlias = Any
