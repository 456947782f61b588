"""The parts of a .nb file: a header, the program as a FlatBuffer, and the weights."""

import io
import math
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from flatbuffers import packer

from lite_core import ModelError, UnsupportedError, raise_if_from_signal
from lite_paddle.formats.nb.tables import DAMAGE, Buffer, Table
from lite_paddle.formats.program import (
    BOOKKEEPING,
    Block,
    Operator,
    Setting,
    Slots,
    Variable,
    Weights,
    check_nesting,
    element_type,
)
from lite_paddle.formats.weights import HOST, is_possible_shape

_HEADER = struct.Struct("<H16sQ")  # the format, Paddle-Lite's version, and the length of the program
_FLOAT16, _FLOAT32, _TENSOR, _TENSOR_ARRAY = 4, 5, 7, 13

_KERNEL = "__@kernel_type_attr@__"  # operator/alias/target/precision/layout
_OPENCL = "5"
_GENERAL_TARGETS = {"", "0", "1", "2", "4", _OPENCL, "6"}  # none, unknown, host, x86, ARM, OpenCL, any
_OTHER_TARGETS = {"3": "CUDA", "7": "an FPGA", "9": "an XPU", "16": "an FPGA", "17": "Metal"}
_MAKE_ANOTHER = "Load the Paddle model that it was made from, or convert that for arm, x86 or opencl"

_ATTRIBUTE_READERS: dict[int, Callable[[Table], Setting]] = {
    0: lambda a: a.integer(2),
    1: lambda a: a.real(3),
    2: lambda a: a.string(4),
    3: lambda a: a.array(5, "<i4").tolist(),
    4: lambda a: a.array(6, "<f4").tolist(),
    5: lambda a: a.strings(7),
    6: lambda a: bool(a.integer(8, packer.uint8)),
    7: lambda a: (a.array(9, "u1") != 0).tolist(),
    8: lambda a: a.integer(10),
    9: lambda a: a.integer(11, packer.int64),
    10: lambda a: a.array(12, "<i4").tolist(),
    11: lambda a: a.array(13, "<i8").tolist(),
    12: lambda a: a.array(15, "<f8").tolist(),
    15: lambda a: a.real(14, packer.float64),
}


class Stored(NamedTuple):
    """What a file holds, with its feeds, its fetches and Paddle-Lite's own operators."""

    block: Block
    variables: dict[str, Variable]
    weights: Weights
    version: int  # of the Paddle that wrote the original
    made_by: str  # the version of Paddle-Lite, as "v2.12", and padding
    made_for_opencl: bool


def read_container(file: BinaryIO) -> Stored:
    stream = _Stream(file)
    number, made_by, length = _HEADER.unpack(stream.take(_HEADER.size))
    if number not in (1, 2):
        raise UnsupportedError(f"it is not a .nb file of format 1 or 2: its header gives the format as {number}")
    try:
        root = Buffer(stream.take(length)).root()
        parser = _Parser(root.tables(0))
        block, version = parser.block(0, depth=0), root.table(1)
        records = Buffer(stream.take(stream.left)).root().tables(0) if number == 1 else _records(stream)
        weights = dict(filter(None, map(_weight, records)))
        written_by = version.integer(0, packer.int64) if version else 0
    except DAMAGE as error:
        raise_if_from_signal(error)
        raise ModelError("it is truncated or damaged: it does not parse as a .nb file") from None
    return Stored(block, parser.variables, weights, written_by, made_by.decode("latin-1"), parser.is_for_opencl)


class _Stream:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.left = file.seek(0, io.SEEK_END)
        file.seek(0)

    def take(self, count: int) -> memoryview:
        if count > self.left:
            raise ModelError(f"it is truncated: {count} more bytes are needed, and {self.left} are left")
        self.left -= count
        return memoryview(self._file.read(count))

    def part(self, length_size: int) -> memoryview:
        """Bytes that follow their own length."""
        return self.take(int.from_bytes(self.take(length_size), "little"))


def _records(stream: _Stream) -> Iterator[Table]:
    """Format 2 has a FlatBuffer for each weight, so that only one is in memory at a time."""
    if any(stream.take(2)):
        raise ValueError("the weights have an unknown version")
    stream.part(2)  # reserved
    for _ in range(struct.unpack_from("<H", stream.part(2))[0]):
        record = stream.part(4)
        yield Buffer(record[struct.unpack_from("<I", record)[0] :]).root()
    if stream.left:
        raise ModelError(f"it is damaged: {stream.left} bytes are left after its weights")


def _weight(record: Table) -> tuple[str, np.ndarray] | None:
    """None for a variable that is kept between runs, but has no value until an operator gives it one."""
    name, tensor = record.string(1), record.table(3)
    if tensor is None:
        raise ValueError("a record has no tensor")
    shape, data = tuple(tensor.array(2, "<i8").tolist()), tensor.array(4, "u1")
    if not data.size and 0 not in shape:
        return None
    dtype = element_type(tensor.integer(3))
    if not is_possible_shape(shape) or (nbytes := math.prod(shape) * dtype.itemsize) > data.size:
        raise ModelError(f"it is damaged: the {data.size} bytes of {name!r} do not fill its shape")
    raw = HOST.allocate(nbytes)
    raw[:] = data[:nbytes]  # a tensor that a pass made smaller keeps its old buffer
    return name, (raw != 0 if dtype.kind == "b" else raw.view(dtype)).reshape(shape)


class _Parser:
    """Turns the flat list of blocks into a tree. In Paddle-Lite, all blocks share one set of variables."""

    def __init__(self, blocks: list[Table]) -> None:
        self._blocks = dict(enumerate(blocks))
        self.variables: dict[str, Variable] = {}
        self.is_for_opencl = False

    def block(self, index: int, depth: int) -> Block:
        if (table := self._blocks.pop(index, None)) is None:
            raise ModelError(f"the program is damaged: block {index} is missing or is used twice")
        check_nesting(depth)
        for variable in filter(None, map(_variable, table.tables(2))):
            self.variables.setdefault(variable.name, variable)
        return tuple(self._operator(operator, depth) for operator in table.tables(3))

    def _operator(self, table: Table, depth: int) -> Operator:
        kind, attributes = table.string(0), {}
        if kind == "subgraph":
            raise UnsupportedError(f"it was made for an NPU, and has a subgraph for one. {_MAKE_ANOTHER}")
        for attribute in table.tables(3):
            if (name := attribute.string(0)) not in BOOKKEEPING:
                if (code := attribute.integer(1)) not in _ATTRIBUTE_READERS:
                    raise UnsupportedError(f"attribute {name!r} of {kind!r} has the unknown kind {code}")
                attributes[name] = _ATTRIBUTE_READERS[code](attribute)
        self._note_target("".join(str(attributes.pop(_KERNEL, "")).split("/")[2:3]))
        blocks = (self.block(attributes.pop("sub_block"), depth + 1),) if "sub_block" in attributes else ()
        return Operator(kind, _slots(table.tables(1)), _slots(table.tables(2)), attributes, blocks)

    def _note_target(self, target: str) -> None:
        """The passes of other targets reorder weights and give operators other meanings."""
        if target not in _GENERAL_TARGETS:
            raise UnsupportedError(f"it was made for {_OTHER_TARGETS.get(target, 'an NPU')}. {_MAKE_ANOTHER}")
        self.is_for_opencl |= target == _OPENCL


def _variable(table: Table) -> Variable | None:
    """None for one that is neither a tensor nor a tensor array."""
    kind = table.table(1)
    if kind is None or kind.integer(0) not in (_TENSOR, _TENSOR_ARRAY):
        return None
    described = kind.table(2) or kind.table(3)
    tensor = described and described.table(0)
    if described is None or tensor is None:
        return None
    shape, is_array = tuple(tensor.array(1, "<i8").tolist()), kind.integer(0) == _TENSOR_ARRAY
    # `enable_fp16` declares variables as float16, and leaves the weights and the user's tensors float32.
    element = _FLOAT32 if tensor.integer(0) == _FLOAT16 else tensor.integer(0)
    return Variable(table.string(0), element, shape, described.integer(1), is_array)


def _slots(tables: list[Table]) -> Slots:
    return {table.string(0): tuple(table.strings(1)) for table in tables}
