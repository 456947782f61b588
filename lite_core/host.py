"""The core's own target: every op in plain NumPy. It defines the ops, and is never the fast path."""

from __future__ import annotations

import numpy as np

from lite_core import ops
from lite_core._limits import limits
from lite_core.backend import EagerKernel, Kernel, NumpyKernel
from lite_core.device import HOST, Target
from lite_core.errors import InputError, LimitError
from lite_core.hookspecs import hookimpl
from lite_core.ops import Param
from lite_core.tensor import Tensor, TensorArray, copy_to, wrap
from lite_core.types import Place

_ANYTHING = Place("host")


class Reference(NumpyKernel, op="*", place=_ANYTHING, priority=-1):
    """The op's own definition in NumPy."""


class _ArrayKernel(EagerKernel):
    moves_inputs = True


class CreateArray(_ArrayKernel, op="create_array", place=_ANYTHING):
    """Makes an array without slots."""

    def run(self, param: Param) -> TensorArray:
        return TensorArray()


class WriteToArray(_ArrayKernel, op="write_to_array", place=_ANYTHING):
    """Copies a tensor into a slot of an array, which grows as needed."""

    def run(self, param: Param, x: Tensor, i: Tensor, array: TensorArray | None = None) -> TensorArray:
        position = i.numpy().item()
        if position < 0:
            raise InputError(f"cannot write to slot {position}")
        if position >= limits.loop_steps:
            raise LimitError(f"slot {position} is beyond the {limits.loop_steps:,} of limits.loop_steps")
        written = TensorArray()
        written.slots += array.slots if array else ()
        written.slots += [None] * (position + 1 - len(written))
        written.slots[position] = copy_to(x, x.device if self.device is HOST else self.device)
        return written


class ReadFromArray(_ArrayKernel, op="read_from_array", place=_ANYTHING):
    """Gives the tensor in a slot, on whichever device it is."""

    def run(self, param: Param, array: TensorArray, i: Tensor) -> Tensor:
        position = i.numpy().item()
        slot = array[position] if -len(array) <= position < len(array) else None
        if slot is None:
            raise InputError(f"nothing was written to slot {position} of an array of {len(array)}")
        return slot


class ArrayLength(_ArrayKernel, op="lod_array_length", place=_ANYTHING):
    """Counts the slots."""

    def run(self, param: Param, array: TensorArray) -> Tensor:
        return wrap(np.array(len(array), np.int64))


class ArrayToTensor(_ArrayKernel, op="tensor_array_to_tensor", place=_ANYTHING):
    """Joins the slots."""

    def run(self, param: ops.ArrayToTensorParam, array: TensorArray) -> Tensor:
        parts = [slot.numpy(copy=False) for slot in array if slot is not None]
        if len(parts) < max(len(array), 1):
            raise InputError("the array has empty slots" if len(array) else "the array is empty")
        try:
            return wrap((np.stack if param.stack else np.concatenate)(parts, param.axis))
        except ValueError:
            raise InputError(f"slots of shapes {sorted({part.shape for part in parts})} cannot be joined") from None


@hookimpl
def lite_targets() -> list[Target]:
    return [Target("host", lambda options: HOST, priority=-100)]


@hookimpl
def lite_kernels(target: Target) -> list[type[Kernel]]:
    return [Reference, CreateArray, WriteToArray, ReadFromArray, ArrayLength, ArrayToTensor] * (target.name == "host")
