"""Programs in protobuf: `__model__` from Paddle 1, and `.pdmodel` from Paddle 2."""

import functools
from collections.abc import Callable, Sequence

from google.protobuf.message import DecodeError

from lite_core import ModelError, UnsupportedError
from lite_core.toolkit.protobuf import text
from lite_paddle.formats.program import (
    BOOKKEEPING,
    Block,
    Computed,
    Operator,
    Program,
    Setting,
    Slots,
    Variable,
    check_nesting,
    feeds_and_fetches,
    paddle_version,
)
from lite_paddle.formats.schema import AttributeMessage, Message, ShallowProgramMessage, VariableTypeMessage

_TENSOR, _TENSOR_ARRAY = 7, 13
_BLOCK_ATTRIBUTE = 8

_Resolve = Callable[[bytes], str]
"""From a variable's name in a block to its unique name."""

_BOOKKEEPING = {name.encode() for name in BOOKKEEPING}


def _scalar(scalar: Message) -> bool | int | float:
    if scalar.kind not in (1, 2, 3):
        raise UnsupportedError("complex attributes are not supported")
    return (scalar.bool, scalar.long, scalar.double)[scalar.kind - 1]


_ATTRIBUTE_READERS: dict[int, Callable[[Message], Setting]] = {
    0: lambda a: a.int,
    1: lambda a: a.float,
    2: lambda a: text(a.string),
    3: lambda a: a.ints[:],
    4: lambda a: a.floats[:],
    5: lambda a: [text(string) for string in a.strings],
    6: lambda a: a.bool,
    7: lambda a: a.bools[:],
    9: lambda a: a.long,
    10: lambda a: a.blocks[:],
    11: lambda a: a.longs[:],
    12: lambda a: a.doubles[:],
    13: lambda a: Computed((text(a.variable),)),
    14: lambda a: Computed(tuple(map(text, a.variables))),
    15: lambda a: a.double,
    16: lambda a: _scalar(a.scalar),
    17: lambda a: [_scalar(scalar) for scalar in a.scalars],
}


def parse_protobuf(data: bytes) -> Program:
    """Parse a serialised ProgramDesc."""
    try:
        message = ShallowProgramMessage.FromString(data)
        if not message.blocks:
            raise ModelError("the program is empty")
        parser = _Parser(message.blocks)
        block = parser.block(0, text, depth=0)
    except DecodeError:
        raise ModelError("the program is truncated or damaged: it does not parse as protobuf") from None
    if any(operator.type.endswith("_grad") for operator in block):
        raise ModelError("this is a training program. Export it for inference, with paddle.jit.save")
    inputs, outputs = feeds_and_fetches(block)
    return Program(
        block=tuple(operator for operator in block if operator.type not in ("feed", "fetch")),
        variables=parser.variables,
        inputs=tuple(zip(inputs, inputs)),
        outputs=tuple(zip(outputs, outputs)),
        parameters=tuple(sorted(parser.parameters)),
        version=_paddle_version(message),
    )


def _paddle_version(message: Message) -> tuple[int, int]:
    """The version of the Paddle that wrote a program.

    One that gives none is dated by the table of every operator's revision (`op_version_map`), which came with Paddle 2.
    """
    if version := paddle_version(message.version.number):
        return version
    revisions = {entry.name: entry.version.number for entry in message.revisions.operators}
    if not revisions:
        return 1, 8
    if b"round" in revisions:
        return (3, 0) if b"data_norm" in revisions else (3, 1)
    return (2, 6) if revisions.get(b"set_value", 0) >= 4 else (2, 4)


class _Parser:
    """Turns the flat list of blocks into a tree, and gives each variable a name that is unique in the program."""

    def __init__(self, blocks: Sequence[Message]) -> None:
        self.blocks = blocks
        self.variables: dict[str, Variable] = {}
        self.parameters: set[str] = set()
        self.visited: set[int] = set()
        self._attribute, self._variable_type = functools.cache(_attribute), functools.cache(_variable_type)

    def block(self, index: int, outer: _Resolve, depth: int) -> Block:
        if not 0 <= index < len(self.blocks) or index in self.visited:
            raise ModelError(f"the program is damaged: block {index} is missing or is used twice")
        check_nesting(depth)
        self.visited.add(index)
        own = {variable.name: self._declare(variable, index) for variable in self.blocks[index].variables}

        def resolve(name: bytes) -> str:
            return own.get(name) or outer(name)

        return tuple(self._operator(operator, resolve, depth) for operator in self.blocks[index].operators)

    def _declare(self, variable: Message, block_index: int) -> str:
        name, declared = text(variable.name), self._variable_type(variable.type)
        if variable.persistable and declared and not declared.is_array:
            self.parameters.add(name)
        elif block_index and name in self.variables:
            name = f"{name} (block {block_index})"
        if declared:
            self.variables[name] = Variable(name, *declared[1:])
        return name

    def _operator(self, operator: Message, resolve: _Resolve, depth: int) -> Operator:
        attributes, blocks = {}, []
        for name, kind, value in filter(None, map(self._attribute, operator.attributes[:])):
            if kind in _ATTRIBUTE_READERS:
                attributes[name] = value
            elif kind == _BLOCK_ATTRIBUTE:
                blocks.append(self.block(value, resolve, depth + 1))
            else:
                raise ModelError(f"attribute {name!r} of {text(operator.type)!r} has the unknown kind {kind}")
        inputs, outputs = _slots(operator.inputs, resolve), _slots(operator.outputs, resolve)
        return Operator(text(operator.type), inputs, outputs, attributes, tuple(blocks))


def _attribute(data: bytes) -> tuple[str, int, Setting] | None:
    """Its name, kind and value. The value of a block attribute is the block's index."""
    attribute = AttributeMessage.FromString(data)
    if attribute.name in _BOOKKEEPING:
        return None
    read = _ATTRIBUTE_READERS.get(attribute.kind)
    return text(attribute.name), attribute.kind, read(attribute) if read else attribute.block


def _variable_type(data: bytes) -> Variable | None:
    """A variable without a name, or None for one that is neither a tensor nor a tensor array."""
    kind = VariableTypeMessage.FromString(data)
    if kind.kind not in (_TENSOR, _TENSOR_ARRAY):
        return None
    described = kind.tensor if kind.kind == _TENSOR else kind.array
    shape = tuple(described.tensor.dims[:])
    return Variable("", described.tensor.element, shape, described.lod_level, is_array=kind.kind == _TENSOR_ARRAY)


def _slots(slots: Sequence[Message], resolve: _Resolve) -> Slots:
    return {text(slot.name): tuple(map(resolve, slot.variables[:])) for slot in slots[:]}
