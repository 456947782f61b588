"""The form to which all file formats are brought: operators that read and overwrite named variables.

The records are named tuples, which are made several times faster than attrs classes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lite_core import LimitError, ModelError, UnsupportedError, limits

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
# Tracebacks alone can be nine tenths of a file, so these attributes are never decoded.
BOOKKEEPING = {"op_callstack", "op_role", "op_role_var", "op_namescope", "op_device", "with_quant_attr"}

Weights = dict[str, np.ndarray]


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


def feeds_and_fetches(block: Block) -> tuple[list[str], list[str]]:
    """The variables that are fed and those that are fetched, each ordered by column."""
    columns: dict[str, list[tuple[int, str]]] = {"feed": [], "fetch": []}
    for operator in block:
        if (kind := operator.type) in columns:
            column, names = operator.attributes.get("col"), operator.written if kind == "feed" else operator.read
            if not isinstance(column, int) or len(names) != 1:
                raise ModelError(f"the program is damaged: a {kind} operator lacks its column or its variable")
            columns[kind].append((column, names[0]))
    if not columns["fetch"]:
        raise ModelError("the program has no outputs: it is truncated, or was not exported for inference")
    return [name for _, name in sorted(columns["feed"])], [name for _, name in sorted(columns["fetch"])]


def paddle_version(number: int) -> tuple[int, int] | None:
    """Early releases write 0 or nothing, and development builds of any age write 0."""
    return (number // 1_000_000, number // 1_000 % 1_000) if number >= 1_000_000 else None


class Program(NamedTuple):
    """A model without its weights. `inputs` and `outputs` pair the user's names with variables."""

    block: Block
    variables: Mapping[str, Variable]
    inputs: tuple[tuple[str, str], ...]
    outputs: tuple[tuple[str, str], ...]
    parameters: tuple[str, ...]  # in the order of a combined weight file
    version: tuple[int, ...]  # of the Paddle that wrote it, as far as the file tells
    made_for_opencl: bool = False  # only a .nb file names a device
