"""A kernel's arguments: the struct `Args` that it reads, and the slots of the argument table that fill it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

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


@attrs.frozen
class Derived:
    """A struct of integers that a function works out from one size. Where that is 0, they are too, at no cost."""

    size: Dim
    function: Callable[[int], Sequence[int]]
    fields: tuple[str, ...]


@attrs.frozen(eq=False)
class ImageMapOf:
    """A pointer to the tensor map of a channels-last image. The program encodes it for each shape and address."""

    image: View
    element: str
    bounds: Sequence[Dim]
    """The fields of `ImageMap` between its address and `pixels`."""
    size: Dim
    """Where it is 0, the map is not used."""
    pixels: Callable[[int], int]
    """Of that size."""


@attrs.frozen
class NullMap:
    """An `ImageMapOf` that is absent."""


_Pointer = View | NullPointer | ImageMapOf | NullMap
Argument = _Pointer | Dim | float | CompileTime | Derived | Divisor | Sequence[Dim] | Sequence[Divisor]
Arguments = dict[str, Argument]
"""Arguments by their names in the kernel's `Args`."""

Slot = Dim | View | Derived | ImageMapOf
"""Eight bytes of the argument table: a number, the start of derived ones, or the address of a view or a map."""


def lay_out(arguments: Mapping[str, Argument]) -> tuple[str, list[Slot]]:
    """The definition of `Args`, and the contents of its slots. The program fills the first member, `order`, itself."""
    members: list[str] = ["alignas(8) int order;"]
    slots: list[Slot] = []
    for name, value in arguments.items():
        member, filling = _member(name, value)
        members.append(member)
        slots += filling
    return "\n    ".join(["struct Args {", *members]) + "\n};\n", slots


def is_compiled_in(argument: Argument) -> bool:
    return isinstance(argument, CompileTime) and isinstance(argument.value, int)


def _member(name: str, value: Argument) -> tuple[str, list[Slot]]:
    if isinstance(value, CompileTime):
        if is_compiled_in(value):
            return f"static constexpr int {name} = {value.value};", []
        value = value.value
    if isinstance(value, View | NullPointer):
        return f"{c_type(value.dtype)} *{name};", [value if isinstance(value, View) else 0]
    if isinstance(value, ImageMapOf | NullMap):
        return f"const struct TensorMap *{name};", [value if isinstance(value, ImageMapOf) else 0]
    if isinstance(value, Derived):
        fields = " ".join(f"alignas(8) int {field};" for field in value.fields)
        return f"struct {{ {fields} }} {name};", [value, *[0] * (len(value.fields) - 1)]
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
