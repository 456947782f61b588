"""Tensor arrays. In a graph a write gives a new array, so these are plain data flow.

Their meaning is on `Tensor`s rather than NumPy arrays, since slots stay on their device.
"""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from lite_core.errors import ShapeError
from lite_core.ops.param import Param, common_dtype, integer, resolve_axis
from lite_core.sizes import data_dependent, require_equal
from lite_core.types import ArrayType, TensorType, as_dtype


class ArrayParam(Param):
    is_control = True
    is_pure = False


def _expect_index(index: TensorType) -> None:
    common_dtype(index, kinds="iu")
    require_equal(index.size, 1, "a slot is named by one integer, not by {}", index.shape)


def _slot_shape(array: ArrayType) -> list[Any]:
    if not isinstance(array, ArrayType) or array.shape is None:
        raise ShapeError("it reads a tensor array that nothing has written")
    return list(array.shape)


def _opened(dtype: np.dtype, shape: list[Any]) -> TensorType:
    return TensorType(dtype, [data_dependent("slot") if size is None else size for size in shape])


@attrs.frozen(eq=False, repr=False)
class CreateArrayParam(ArrayParam):
    """An array without slots. `shape`, with None for open axes, lets a loop read before its first write."""

    ops = ("create_array",)

    dtype: np.dtype = attrs.field(converter=as_dtype)
    shape: tuple[int | None, ...] | None = None

    def infer(self) -> ArrayType:
        return ArrayType(self.dtype, self.shape)


class WriteToArrayParam(ArrayParam):
    """Put a copy of `x` in slot `i`. The array grows as needed, and slots that it skips are empty."""

    ops = ("write_to_array",)

    def infer(self, x: TensorType, i: TensorType, array: ArrayType | None = None) -> ArrayType:
        _expect_index(i)
        written = ArrayType(x.dtype, x.shape)
        return written if array is None else array.join(written)


class ReadFromArrayParam(ArrayParam):
    """The tensor in slot `i`. A negative `i` counts from the end."""

    ops = ("read_from_array",)

    def infer(self, array: ArrayType, i: TensorType) -> TensorType:
        _expect_index(i)
        return _opened(array.dtype, _slot_shape(array))


class ArrayLengthParam(ArrayParam):
    """The number of slots, as an int64 scalar."""

    ops = ("lod_array_length",)

    def infer(self, array: ArrayType) -> TensorType:
        return TensorType(np.int64, ())


@attrs.frozen(eq=False, repr=False)
class ArrayToTensorParam(ArrayParam):
    """Join the slots along `axis`, which is a new one if `stack`."""

    ops = ("tensor_array_to_tensor",)

    axis: int = attrs.field(default=0, validator=integer)
    stack: bool = False

    def infer(self, array: ArrayType) -> TensorType:
        shape = _slot_shape(array)
        axis = resolve_axis(self.axis, len(shape) + self.stack)
        return _opened(array.dtype, [*shape[:axis], None, *shape[axis + (not self.stack) :]])
