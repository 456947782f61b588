"""A kernel's arguments: the struct `Args` that it reads, and the slots of the argument table that fill it."""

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
    """An argument that is compiled into the kernel if it is static. Use it only for the sizes of weights."""

    value: Dim


@attrs.frozen
class Divisor:
    """An argument that the kernel divides by. It comes with its reciprocal, so that a multiplication does the job."""

    value: Dim


@attrs.frozen
class NullPointer:
    """An optional operand that is absent. The kernel never dereferences it."""

    dtype: DTypeLike = np.float32


Argument = View | Dim | float | CompileTime | Divisor | NullPointer | Sequence[Dim] | Sequence[Divisor]
Arguments = dict[str, Argument]
"""Arguments by their names in the kernel's `Args`."""

Slot = Dim | View
"""Eight bytes of the argument table: a number, or the address of a view."""


def lay_out(arguments: Mapping[str, Argument]) -> tuple[str, list[Slot]]:
    """The definition of `Args`, and the contents of its slots. The program fills the first member, `order`, itself."""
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
