"""A kernel's arguments: the record `Args` that it reads, and the slots of the table that fill it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs
import numpy as np
from numpy.typing import DTypeLike

from lite_core.backend import View
from lite_core.sizes import Dim
from lite_cuda.source import c_type


@attrs.frozen
class CompileTime:
    """An argument that is compiled in, unless it is open. Only sizes of weights may be."""

    value: Dim


@attrs.frozen
class Divisor:
    """An argument that the kernel divides by."""

    value: Dim


@attrs.frozen
class NullPointer:
    """A pointer that the kernel does not follow."""

    dtype: DTypeLike = np.float32


Argument = View | Dim | float | CompileTime | Divisor | NullPointer | Sequence[Dim] | Sequence[Divisor]
Arguments = dict[str, Argument]
"""By their names in the kernel: views, sizes, floats, lists of sizes, and the kinds above."""

Slot = Dim | View
"""Eight bytes of the table: a number, or the address of a view."""


def lay_out(arguments: Mapping[str, Argument]) -> tuple[str, list[Slot]]:
    """The definition of `Args`, and what goes in its slots after the first, which is the launch's `order`."""
    members: list[str] = ["alignas(8) int order;"]
    slots: list[Slot] = []
    for name, value in arguments.items():
        member, filling = _member(name, value)
        members.append(member)
        slots += filling
    return "\n    ".join(["struct Args {", *members]) + "\n};\n", slots


def _member(name: str, value: Argument) -> tuple[str, list[Slot]]:
    if isinstance(value, CompileTime):
        if isinstance(value.value, int):
            return f"static constexpr int {name} = {value.value};", []
        value = value.value
    if isinstance(value, View | NullPointer):
        return f"{c_type(value.dtype)} *{name};", [value if isinstance(value, View) else 0]
    if isinstance(value, Divisor):
        return f"Divisor {name};", _with_reciprocal(value)
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return f"alignas(8) float {name};", [int(np.float32(value).view(np.uint32))]
    if not isinstance(value, Sequence):
        return f"alignas(8) int {name};", [value]
    slots = [slot for item in value for slot in (_with_reciprocal(item) if isinstance(item, Divisor) else [item])]
    return f"{'Divisor' if isinstance(value[0], Divisor) else 'long long'} {name}[{len(value)}];", slots


def _with_reciprocal(divisor: Divisor) -> list[Slot]:
    size = divisor.value
    return [size, 1 if isinstance(size, int) and size == 0 else 2**62 // size + 1]
