"""The core's own target: every op in plain NumPy, which defines the ops, and the kernels for tensor arrays."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator

import numpy as np

from lite_core import ops
from lite_core._limits import limits
from lite_core.backend import EagerKernel, Kernel, NumpyKernel
from lite_core.backend.device import HOST, Device, Target
from lite_core.backend.tensor import Tensor, TensorArray, copy_to, wrap
from lite_core.errors import InputError, LimitError
from lite_core.graph.type_merging import member_kind
from lite_core.hookspecs import hookimpl
from lite_core.ops import Param
from lite_core.ops.unions import AsMemberParam
from lite_core.types import Place

_ANYTHING = Place("host")


class Reference(NumpyKernel, op="*", place=_ANYTHING, priority=-1):
    """The op's own definition in NumPy."""


class _PersistentArray(TensorArray):
    """A tensor array whose edits give new versions without copying the slots, so that a loop's writes take linear time.

    All versions share one list, which holds the slots of the version that was used last. Each of the others keeps the
    edit that makes it from a neighbour. This is Baker's persistent array.
    """

    __setattr__ = object.__setattr__  # the base class runs a slow converter hook on every assignment

    def __init__(self, slots: list[Tensor | None], edits: int = 0) -> None:
        self._shared, self._edits = slots, edits
        self._difference: tuple[_PersistentArray, int, int, list[Tensor | None]] | None = None

    def spliced(self, start: int, stop: int, new: list[Tensor | None]) -> _PersistentArray:
        """A version with `new` in place of the slots from `start` to `stop`."""
        slots = self._current()
        if self._edits > len(slots):  # an old version keeps every overwritten tensor alive, so start a new history
            return _PersistentArray([*slots[:start], *new, *slots[stop:]])
        version = _PersistentArray(slots, self._edits + 1)
        self._hand_over(version, start, stop, new)
        return version

    def _hand_over(self, version: _PersistentArray, start: int, stop: int, new: list[Tensor | None]) -> None:
        self._difference, version._difference = (version, start, start + len(new), self._shared[start:stop]), None
        self._shared[start:stop] = new

    def _current(self) -> list[Tensor | None]:
        if self._difference is None:
            return self._shared
        path, version = [], self
        while version._difference:
            path.append((version, version._difference))
            version = version._difference[0]
        for version, (neighbour, start, stop, slots) in reversed(path):
            neighbour._hand_over(version, start, stop, slots)
        return self._shared

    def __len__(self) -> int:
        return len(self._current())

    def __getitem__(self, index: int) -> Tensor | None:
        return self._current()[index]

    def __iter__(self) -> Iterator[Tensor | None]:
        return iter(self._current().copy())


def _persistent(array: TensorArray | None) -> _PersistentArray:
    return array if isinstance(array, _PersistentArray) else _PersistentArray(list(array or ()))


def _copy(x: Tensor, device: Device) -> Tensor:
    if device.in_host_memory and x.device.in_host_memory and not x.lod:  # an aligned copy takes several times as long
        return Tensor(x.shape, x.dtype, device, x.memory.copy())
    return copy_to(x, device)


class _ArrayKernel(EagerKernel):
    moves_inputs = True


class CreateArray(_ArrayKernel, op="create_array", place=_ANYTHING):
    """Makes an array without slots."""

    def run(self, param: Param) -> TensorArray:
        return TensorArray()


class WriteToArray(_ArrayKernel, op="write_to_array", place=_ANYTHING):
    """Copies a tensor into a slot of an array, which grows as needed."""

    def run(self, param: Param, x: Tensor, i: Tensor, array: TensorArray | None = None) -> TensorArray:
        position, slots = i.numpy(copy=False).item(), _persistent(array)
        length = len(slots)
        if position < 0:
            raise InputError(f"cannot write to slot {position}")
        if position >= length + limits.loop_steps:
            raise LimitError(f"slot {position} is over {limits.loop_steps:,} past the array's end (limits.loop_steps)")
        slot = _copy(x, x.device if self.device is HOST else self.device)
        return slots.spliced(min(position, length), position + 1, [*[None] * (position - length), slot])


class SpliceArray(_ArrayKernel, op="splice_array", place=_ANYTHING):
    """Inserts a slot or takes one out."""

    def run(self, param: ops.SpliceArrayParam, array: TensorArray, i: Tensor, x: Tensor | None = None) -> TensorArray:
        position, length = i.numpy(copy=False).item(), len(array)
        start = position + length * (position < 0 or param.from_end)
        if not 0 <= start < length + (x is not None):
            raise InputError(f"an array of {length} has no position {position}")
        return _persistent(array).spliced(start, start + (x is None), [] if x is None else [_copy(x, x.device)])


class TensorToArray(_ArrayKernel, op="tensor_to_array", place=_ANYTHING):
    """Cuts a tensor into slots."""

    def run(self, param: ops.TensorToArrayParam, x: Tensor, widths: Tensor | None = None) -> TensorArray:
        size = x.shape[param.axis]
        count = size // (param.width or 1) if widths is None else widths.shape[0]
        if 0 in x.shape and count > limits.loop_steps:
            raise LimitError(f"{count:,} empty slots are more than the {limits.loop_steps:,} of limits.loop_steps")
        sizes = [param.width or 1] * count if widths is None else widths.numpy(copy=False).tolist()
        if sum(sizes) != size or min(sizes, default=0) < 0:
            raise InputError(f"parts of {reprlib.repr(sizes)} do not fill an axis of {size}")
        parts = np.split(x.numpy(copy=False), np.cumsum(sizes, dtype=np.int64), param.axis)[:-1]
        return _PersistentArray([wrap((part.squeeze(param.axis) if param.unstack else part).copy()) for part in parts])


class ReadFromArray(_ArrayKernel, op="read_from_array", place=_ANYTHING):
    """Gives the tensor in a slot, on whichever device it is."""

    def run(self, param: Param, array: TensorArray, i: Tensor) -> Tensor:
        position = i.numpy(copy=False).item()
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


class MemberIndex(_ArrayKernel, op="member_index", place=_ANYTHING):
    """Tells which of a union's types a value has."""

    def prepare(self) -> None:
        self._kinds = [member_kind(member) for member in self.node.inputs[0].type.members]

    def run(self, param: Param, x: Tensor | TensorArray) -> Tensor:
        return wrap(np.array(self._kinds.index((x.dtype, len(x.shape)) if isinstance(x, Tensor) else None), np.int64))


class AsMember(_ArrayKernel, op="as_member", place=_ANYTHING):
    """Passes a union's value on, wherever it is."""

    def run(self, param: AsMemberParam, x: Tensor | TensorArray) -> Tensor | TensorArray:
        return Tensor((), x.dtype, x.device, x.memory) if isinstance(x, Tensor) and not param.member.shape else x


@hookimpl
def lite_targets() -> list[Target]:
    return [Target("host", lambda options: HOST, priority=-100)]


@hookimpl
def lite_kernels(target: Target) -> list[type[Kernel]]:
    arrays = CreateArray, WriteToArray, SpliceArray, TensorToArray, ReadFromArray, ArrayLength, ArrayToTensor
    return [Reference, *arrays, MemberIndex, AsMember] if target.name == "host" else []
