"""A kernel's source: a file in cuda/, and the constants, argument record and chain that it is specialised with.

Only numbers and names of our own go into it, never text from a model.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from lite_core.backend import View
from lite_core.sizes import Dim
from lite_core.toolkit.c_printer import CUDA, chain_function
from lite_core.toolkit.chain import Chain

FOLDER = Path(__file__).parent / "cuda"

_INCLUDE = re.compile(r'^#include "(?!generated)(.+)"$', re.MULTILINE)


@attrs.frozen(cache_hash=True)
class Source:
    name: str
    """Of the file and of its kernel."""
    generated: str
    threads: int
    shared_bytes: int

    @property
    def text(self) -> str:
        """All but intrinsics.cuh, which the compiler puts first."""
        return _with_includes(f"{self.name}.cu").replace('#include "generated.cuh"', self.generated)


@functools.cache
def _with_includes(name: str) -> str:
    return _INCLUDE.sub(lambda match: _with_includes(match[1]), (FOLDER / name).read_text())


@attrs.frozen
class Fixed:
    """An argument that is compiled in, unless it is open. Only sizes of weights may be."""

    value: Dim


@attrs.frozen
class Divisor:
    """An argument that the kernel divides by."""

    value: Dim


@attrs.frozen
class Absent:
    """A pointer that the kernel does not follow."""

    dtype: Any = np.float32


@attrs.frozen
class Word:
    """A constant that is one of the kernel's own names."""

    text: str


Arguments = dict[str, Any]
"""By their names in the kernel: views, sizes, floats, lists of sizes, and the kinds above."""

Slot = Dim | View
"""Eight bytes of the table: a number, or the address of a view."""


def c_type(dtype: Any) -> str:
    dtype = np.dtype(dtype)
    return "half" if dtype == np.float16 else CUDA.type(dtype)


def declare_constants(constants: Mapping[str, Any]) -> str:
    lines = []
    for name, value in constants.items():
        if isinstance(value, np.dtype):
            lines.append(f"using {name} = {c_type(value)};")
        elif isinstance(value, bool):
            lines.append(f"constexpr bool {name} = {str(value).lower()};")
        else:
            lines.append(f"constexpr auto {name} = {value.text if isinstance(value, Word) else int(value)};")
    return "\n".join([*lines, ""])


def lay_out(arguments: Mapping[str, Any]) -> tuple[str, list[Slot]]:
    """The definition of `Args`, and what goes in its slots after the first, which is the launch's `order`."""
    members: list[str] = ["alignas(8) int order;"]
    slots: list[Slot] = []
    for name, value in arguments.items():
        member, filling = _member(name, value)
        members.append(member)
        slots += filling
    return "\n    ".join(["struct Args {", *members]) + "\n};\n", slots


def _member(name: str, value: Any) -> tuple[str, list[Slot]]:
    if isinstance(value, Fixed):
        if isinstance(value.value, int):
            return f"static constexpr int {name} = {value.value};", []
        value = value.value
    if isinstance(value, View | Absent):
        return f"{c_type(value.dtype)} *{name};", [value if isinstance(value, View) else 0]
    if isinstance(value, Divisor):
        return f"Divisor {name};", _with_reciprocal(value)
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return f"alignas(8) float {name};", [int(np.float32(value).view(np.uint32))]
    if not isinstance(value, list | tuple):
        return f"alignas(8) int {name};", [value]
    if isinstance(value[0], Divisor):
        return f"Divisor {name}[{len(value)}];", [slot for item in value for slot in _with_reciprocal(item)]
    return f"long long {name}[{len(value)}];", list(value)


def _with_reciprocal(divisor: Divisor) -> list[Slot]:
    size = divisor.value
    return [size, 1 if isinstance(size, int) and size == 0 else 2**62 // size + 1]


@attrs.frozen
class Operand:
    """An input of a chain that is read from memory."""

    view: View
    offset: str
    """An expression in the arguments `a` and the kernel's own idea of a position, `at`."""
    is_vector: bool = True
    """If not, one element serves all VECTOR lanes."""


def chain_code(chain: Chain | None, operands: Sequence[Operand], *, takes_value: bool) -> tuple[str, dict[str, View]]:
    """Definitions of `Operands`, `fetch` and `combine`, and the arguments that they read.

    With `takes_value`, the chain's first input is a value of the kernel's. No chain passes its one input on.
    """
    widths = ["VECTOR" if operand.is_vector else "1" for operand in operands]
    members = "".join(f" Pack<{c_type(o.view.dtype)}, {w}> v{i};" for i, (o, w) in enumerate(zip(operands, widths)))
    loads = ", ".join(f"load<{w}>(a.operand{i} + {o.offset})" for i, (o, w) in enumerate(zip(operands, widths)))
    lanes = (f"operands.v{i}[{'lane' if operand.is_vector else 0}]" for i, operand in enumerate(operands))
    inputs = ", ".join([*["value"] * takes_value, *lanes])
    code = (
        f"struct Operands {{{members} }};\n"
        "template <class Position>\n"
        f"DEVICE Operands fetch(const Args &a, const Position &at) {{ return {{{loads}}}; }}\n"
        f"{chain_function('chain', chain, CUDA) if chain else ''}"
        f"DEVICE auto combine(float value, const Operands &operands, int lane) "
        f"{{ return {f'chain({inputs})' if chain else inputs}; }}\n"
    )
    return code, {f"operand{i}": operand.view for i, operand in enumerate(operands)}


def activation_code(name: str, chain: Chain | None) -> str:
    return chain_function(name, chain, CUDA) if chain else f"DEVICE float {name}(float x) {{ return x; }}\n"
