"""The form to which both file formats are brought: operators that read and overwrite named variables.

The records are named tuples, which are made several times faster than attrs classes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lite_core import LimitError, UnsupportedError, limits

# Paddle numbers element types the same way in variables, weight records and `dtype` attributes.
_ELEMENT_TYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    19: "uint64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
    32: "float8_e4m3fn",
    33: "float8_e5m2",
    36: "uint16",
    37: "uint32",
    38: "uint64",
}
_NUMPY_TYPES = {name: np.dtype(name) for name in _ELEMENT_TYPES.values() if not name.startswith(("bfloat", "float8"))}

MAX_LOD_LEVELS = 8


def element_type(code: int | str) -> np.dtype:
    """The NumPy type for Paddle's number or name of an element type."""
    name = _ELEMENT_TYPES.get(code, code) if isinstance(code, int) else code
    if name not in _NUMPY_TYPES:
        raise UnsupportedError(f"element type {name} is not supported")
    return _NUMPY_TYPES[name]


class Variable(NamedTuple):
    """What the file declares about a variable. Shapes are hints, and -1 is an unknown size."""

    name: str
    element: int | str
    shape: tuple[int, ...]
    lod_level: int = 0
    is_array: bool = False

    @property
    def dtype(self) -> np.dtype:
        return element_type(self.element)


class Computed(NamedTuple):
    """An attribute whose value is in variables: one tensor, or one single-element tensor per entry."""

    names: tuple[str, ...]


Setting: TypeAlias = Any
"""An attribute's value, whose type depends on the attribute: a number, a string, a list of those, or `Computed`."""
Slots = Mapping[str, tuple[str, ...]]


class Operator(NamedTuple):
    """One operator. A PIR operator's slots are positional, named "0", "1" and so on; its type has a dialect prefix."""

    type: str
    inputs: Slots
    outputs: Slots
    attributes: Mapping[str, Setting]
    blocks: tuple[Block, ...] = ()

    @property
    def written(self) -> list[str]:
        """The variables that it writes itself, leaving out what its blocks do."""
        return [name for names in self.outputs.values() for name in names]

    @property
    def read(self) -> list[str]:
        """The variables that it reads itself, leaving out what its blocks do."""
        computed = [value.names for value in self.attributes.values() if type(value) is Computed]
        return [name for names in (*self.inputs.values(), *computed) for name in names]


Block = tuple[Operator, ...]


def check_nesting(depth: int) -> None:
    if depth > limits.nesting:
        raise LimitError(f"the program nests blocks more than {limits.nesting} deep (limits.nesting)")


def walk(block: Block) -> Iterator[Operator]:
    """Every operator of a block and of the blocks nested in it, in the order of the file."""
    for operator in block:
        yield operator
        for inner in operator.blocks:
            yield from walk(inner)


class Program(NamedTuple):
    """A model without its weights. `inputs` and `outputs` pair the user's names with variables."""

    block: Block
    variables: Mapping[str, Variable]
    inputs: tuple[tuple[str, str], ...]
    outputs: tuple[tuple[str, str], ...]
    parameters: tuple[str, ...]  # in the order of a combined weight file
    version: tuple[int, ...]  # of the Paddle that wrote it, as far as the file tells
