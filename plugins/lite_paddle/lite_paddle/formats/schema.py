"""The fields of Paddle's protobuf messages that Lite reads. The parser skips all others."""

from typing import Any, TypeAlias

from lite_core.toolkit.protobuf import message_classes

Message: TypeAlias = Any
"""An instance of one of these classes, which are made at run time."""

_MESSAGES = message_classes(
    Program="1 blocks Block*, 4 version Version, 5 revisions Revisions",
    Revisions="1 operators Revision*",
    Revision="1 name bytes, 2 version Version",
    Version="1 number int64",
    Block="1 index int32, 2 parent int32, 3 variables Variable*, 4 operators Operator*",
    Variable="1 name bytes, 2 type VariableType, 3 persistable bool",
    VariableType="1 kind int32, 3 tensor LodTensor, 4 array LodTensor",
    LodTensor="1 tensor Tensor, 2 lod_level int32",
    Tensor="1 element int32, 2 dims int64*",
    Operator="1 inputs Slot*, 2 outputs Slot*, 3 type bytes, 4 attributes Attribute*",
    Slot="1 name bytes, 2 variables bytes*",
    Attribute="1 name bytes, 2 kind int32, 3 int int32, 4 float float, 5 string bytes, 6 ints int32*, "
    "7 floats float*, 8 strings bytes*, 10 bool bool, 11 bools bool*, 12 block int32, 13 long int64, "
    "14 blocks int32*, 15 longs int64*, 16 doubles double*, 17 variable bytes, 18 variables bytes*, "
    "19 double double, 20 scalar Scalar, 21 scalars Scalar*",
    Scalar="1 kind int32, 2 bool bool, 3 long int64, 4 double double",
    # A program whose attributes and variable types stay serialised. They repeat, so each is parsed only once.
    ShallowProgram="1 blocks ShallowBlock*, 4 version Version, 5 revisions Revisions",
    ShallowBlock="3 variables ShallowVariable*, 4 operators ShallowOperator*",
    ShallowVariable="1 name bytes, 2 type bytes, 3 persistable bool",
    ShallowOperator="1 inputs Slot*, 2 outputs Slot*, 3 type bytes, 4 attributes bytes*",
)
ProgramMessage, ShallowProgramMessage = _MESSAGES["Program"], _MESSAGES["ShallowProgram"]
AttributeMessage, VariableTypeMessage = _MESSAGES["Attribute"], _MESSAGES["VariableType"]
