"""What several families of converters share."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from lite_core import ShapeError, UnsupportedError
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import Dim, equal, less, select
from lite_core.toolkit.formulas import counting

FLOAT32 = np.dtype(np.float32)


def microsoft(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


def add_optional(b: GraphBuilder, x: Value, bias: Value | None) -> Value:
    return x if bias is None else b.add(x, bias)


def constant_of(value: Value, role: str) -> np.ndarray:
    if not value.is_constant:
        raise UnsupportedError(f"its {role} must be a constant")
    return value.constant


def refuse_inputs(**inputs: Value | None) -> None:
    if given := [name for name, value in inputs.items() if value is not None]:
        raise UnsupportedError(f"its input {given[0]} is not supported")


def static_size(size: Dim, role: str) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(f"its {role} must be known at load")
    return size


def one_size(b: GraphBuilder, value: Value, role: str) -> Dim:
    sizes = b.dims(value)
    if len(sizes) != 1:
        raise ShapeError(f"its {role} must be one number, not {len(sizes)}")
    return sizes[0]


def resolve_axes(b: GraphBuilder, axes: Sequence[Dim], rank: int) -> list[Dim]:
    """Axes counted from the front. Those that are known only at run time are checked on each run."""
    resolved: list[Dim] = []
    for axis in axes:
        if not isinstance(axis, int):
            b.require(less(-rank - 1, axis) * less(axis, rank), "axis {} does not exist in rank {}", axis, rank)
        new = resolve_axis(axis, rank) if isinstance(axis, int) else select(less(axis, 0), axis + rank, axis)
        b.require(equal(sum(equal(new, other) for other in resolved), 0), "axes {} name one axis twice", tuple(axes))
        resolved.append(new)
    return resolved


def per_axis(axes: Sequence[Dim], values: Sequence[Dim], defaults: Sequence[Dim]) -> list[Dim]:
    """For every axis, its entry in `values` if `axes` names it, else its default."""
    if len(axes) != len(values):
        raise ShapeError(f"{len(values)} values are given for {len(axes)} axes")
    result = list(defaults)
    for axis, value in zip(axes, values):
        result = [select(equal(axis, position), value, old) for position, old in enumerate(result)]
    return result


def without_axes(shape: Sequence[Dim], axes: Sequence[Dim]) -> list[Dim]:
    """The sizes of the axes that are not named."""
    is_kept = per_axis(axes, [0] * len(axes), [1] * len(shape))
    places = [select(kept, sum(is_kept[:axis]), -1) for axis, kept in enumerate(is_kept)]
    return per_axis(places, shape, [1] * (len(shape) - len(axes)))


def sizes_around(shape: Sequence[Dim], axis: Dim) -> tuple[Dim, Dim, Dim]:
    """The number of elements before an axis, on it and after it. The axis may be known only at run time."""

    def count(side: Callable[[int], Dim]) -> Dim:
        return math.prod(select(side(position), size, 1) for position, size in enumerate(shape))

    return count(lambda i: less(i, axis)), count(lambda i: equal(i, axis)), count(lambda i: less(axis, i))


def positions(b: GraphBuilder, shape: Sequence[Dim], axis: int) -> Value:
    """0, 1, 2, ... along one axis, shaped to broadcast against `shape`."""
    axis = resolve_axis(axis, len(shape))
    return counting(b, shape[axis], axes_after=len(shape) - 1 - axis)


def upcast(b: GraphBuilder, x: Value) -> Value:
    """As floats that can hold squares and long sums: float32 for float16 and float32, else float64."""
    return b.cast(x, np.float32 if x.dtype in (np.float16, np.float32) else np.float64)


def as_index(b: GraphBuilder, x: Value) -> Value:
    if x.dtype.kind not in "iu":
        raise ShapeError(f"indices must be integers, not {x.dtype}")
    return x if x.dtype in (np.int32, np.int64) else b.cast(x, np.int64)


def scalar(b: GraphBuilder, x: Value, dtype: DTypeLike | None = None) -> Value:
    return b.cast(b.reshape(x, ()), dtype or x.dtype)


def require_none(b: GraphBuilder, is_wrong: Value, problem: str) -> None:
    """Fail any run in which an element of `is_wrong` is true."""
    [found] = b.dims(b.reduce("max", is_wrong, range(is_wrong.rank)))
    b.require(equal(found, 0), problem)
