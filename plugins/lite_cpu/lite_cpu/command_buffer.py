"""Writing commands as the 64-bit words that the C kernels read. The layouts come from native/records.h."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from lite_core.backend import View
from lite_core.sizes import Dim, select
from lite_cpu._native import DECLARATIONS

Record = dict[str, Any]
"""A C struct's fields by name. Those left out are zero, an empty list or a null address."""

_List = tuple[int, str, Sequence[Record | tuple[Any, ...]]]
"""A list that is yet to be written: the position of its field, the type of its items, and the items."""

_ENUMS: dict[str, int] = {}
_LAYOUTS: dict[str, dict[str, str]] = {}
_BLANKS: dict[str, list[int]] = {"Int": [0], "double": [0], "Address": [0, 0], "List": [0, 0]}
_ITEMS = {
    "Chain": {"instructions": "Instruction", "operands": "Operand"},
    "Operand": {"axes": "OperandAxis"},
    "Layer": {"concat_inputs": "ConcatInput"},
    "IntegerLayer": {"requantisations": "Requantisation"},
    "Layers": {"layers": "Layer"},
    "Matmul": {"batch": "Axis"},
    "Recurrent": {"directions": "Direction"},
    "QuantisedLstm": {"directions": "Direction"},
    "Copy": {"axes": "Axis"},
    "Places": {"axes": "Axis", "coordinates": "OperandAxis"},
    "PluginCall": {"buffers": "Pointer", "integers": "Integer", "reals": "Real"},
    "WriteIntegers": {"values": "Integer"},
}


def _read_declarations() -> None:
    for line in DECLARATIONS.splitlines():
        name, _, body = line.partition(": ")
        if name == "constants":
            _ENUMS.update((member, value) for value, member in enumerate(body.split(", ")))
        else:
            declarations = (text.strip().split(" ", 1) for text in body.split(";") if text)
            _LAYOUTS[name] = {field: kind for kind, fields in declarations for field in fields.split(", ")}
            _BLANKS[name] = [word for kind in _LAYOUTS[name].values() for word in _BLANKS[kind]]


_read_declarations()


@functools.cache
def enum_value(family: str, name: str | np.dtype) -> int:
    """The value of a C enum's member, such as `enum_value("op", "add")` for OP_ADD."""
    return _ENUMS[f"{family}_{name}".upper()]


class CommandBuffer:
    """Commands as 64-bit words, some of which are open sizes. A record may be given as a tuple of all its fields."""

    def __init__(self) -> None:
        self.words: list[Dim] = []
        self.kept: list[object] = []
        """The memories and functions whose addresses are among the words."""

    def append(self, command: str, fields: Record, condition: Dim = 1) -> None:
        start = len(self.words)
        self.words += select(condition, enum_value("command", command), enum_value("command", "count")), 0
        lists: list[_List] = []
        self._write(command.title().replace("_", ""), fields, lists)
        for position, kind, items in lists:  # it grows during the loop, since items may have lists of their own
            self.words[position] = len(self.words) - position
            for item in items:
                self._write(kind, item, lists)
        self.words[start + 1] = len(self.words) - start

    def _write(self, name: str, record: Record | tuple[Any, ...], lists: list[_List]) -> None:
        layout, words = _LAYOUTS[name], self.words
        fields = dict(zip(layout, record, strict=True)) if isinstance(record, tuple) else record
        assert fields.keys() <= layout.keys(), f"{name} has no {fields.keys() - layout.keys()}"
        for field, kind in layout.items():
            value = fields.get(field)
            if value is None:
                words += _BLANKS[kind]
            elif kind == "Int":
                words.append(value)
            elif kind == "Address":
                words += self._address(value)
            elif kind == "double":
                words += struct.unpack("q", struct.pack("d", value))
            elif kind == "List":
                lists.append((len(words), _ITEMS[name][field], value))
                words += 0, len(value)
            else:
                self._write(kind, value, lists)

    def _address(self, view: View) -> tuple[Dim, Dim]:
        if view.region is not None:
            return view.region + 1, view.offset
        self.kept.append(view.memory)
        return 0, view.offset + view.memory.ctypes.data
