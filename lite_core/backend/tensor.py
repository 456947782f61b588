"""Tensors and tensor arrays: the values that kernels and predictors take and give."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import attrs
import numpy as np

from lite_core._limits import limits
from lite_core.backend.device import HOST, Device
from lite_core.backend.memory import Memory, as_bytes
from lite_core.blame import blame, blaming
from lite_core.errors import InputError, LimitError
from lite_core.signals import raise_if_from_signal
from lite_core.types import as_dtype

_DLPACK_HOST_DEVICES = (1, 3)  # ordinary and pinned memory


class HasDevice(Protocol):
    """A `Context`."""

    device: Device


@attrs.define(eq=False, repr=False, on_setattr=attrs.setters.NO_OP)
class Tensor:
    """A dense, row-major tensor on some device. Make one with `from_numpy`, `from_dlpack` or `empty`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    device: Device
    memory: Memory
    lod: list[list[int]] = attrs.Factory(list)
    """Offsets of the sequences in the rows, one list per level: [[0, 3, 7]] is 3 rows, then 4."""

    @classmethod
    def from_numpy(cls, array: Any, lod: Iterable[Iterable[int]] = ()) -> Tensor:
        """A tensor on the host with a copy of the array."""
        try:
            array = as_numpy(array)
        except MemoryError:
            raise LimitError("out of memory while copying the array") from None
        return cls(array.shape, array.dtype, HOST, HOST.upload(array), checked_lod(lod, array.shape))

    @classmethod
    def from_dlpack(cls, source: Any, context: HasDevice | None = None) -> Tensor:
        """A tensor that shares another library's memory where it can. Memory on a GPU needs a `context` there."""
        return as_tensor(source, [context.device] if context else [])

    @classmethod
    def empty(cls, shape: Sequence[int], dtype: Any = "float32", context: HasDevice | None = None) -> Tensor:
        """An uninitialised tensor, on the host unless a context is given."""
        shape, dtype, device = _checked_shape(shape), as_dtype(dtype), context.device if context else HOST
        try:
            return cls(shape, dtype, device, device.allocate(math.prod(shape) * dtype.itemsize))
        except Exception as error:
            blame(error, device.plugin_name, "allocate")
            raise

    @property
    def target(self) -> str:
        return self.device.target

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def numpy(self, *, copy: bool = True) -> np.ndarray:
        """The contents. With `copy=False`, a tensor in the host's memory shares it; any other is still copied."""
        if not copy and self.device.in_host_memory:
            return np.ndarray(self.shape, self.dtype, self.memory)
        try:
            return self.device.read(self.memory, self.shape, self.dtype)
        except Exception as error:
            blame(error, self.device.plugin_name, "read")
            raise

    @contextmanager
    def map(self) -> Iterator[np.ndarray]:
        """`with tensor.map() as array:` reads and writes the contents. Do not keep the array after the block."""
        with blaming(self.device.plugin_name, "map"):
            mapping = ExitStack()
            array = mapping.enter_context(self.device.map(self.memory, self.shape, self.dtype))
        try:
            yield array  # an exception from the caller's block is not the plugin's
        finally:
            with blaming(self.device.plugin_name, "map"):
                mapping.close()

    def to(self, context: HasDevice) -> Tensor:
        """This tensor if it is in `context` already, else a copy there."""
        device = getattr(context, "device", None)
        if not isinstance(device, Device):
            raise InputError(f'Tensor.to takes a context, such as lite.Context("cpu"), not {context!r}')
        return self if self.device is device else copy_to(self, device)

    def resize(self, shape: Sequence[int]) -> None:
        """Change the shape in place. Leading elements stay, new ones are zero, and a LoD that no longer fits goes."""
        shape = _checked_shape(shape)
        nbytes = math.prod(shape) * self.dtype.itemsize
        if nbytes > self.nbytes:
            with blaming(self.device.plugin_name, "copying within the device"):
                grown = self.device.allocate(nbytes)
                self.device.write(grown, np.zeros(nbytes, np.uint8))
                self.device.copy(grown, self.memory, self.nbytes)
            self.memory = grown
        if shape[:1] != self.shape[:1]:
            self.lod = []
        self.shape = shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and not self.device.in_host_memory:
            raise ValueError(f"NumPy cannot share the memory of {self!r}. Allow a copy, or write through its map()")
        return np.asarray(self.numpy(copy=bool(copy)), dtype, copy=False if copy is False else None)

    def __dlpack__(self, **options: Any) -> Any:
        return self.device.export_dlpack(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.export_dlpack(self).__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)} on {self.target}{f', lod={self.lod}' if self.lod else ''})"


def _as_slots(slots: Iterable[Tensor | None]) -> list[Tensor | None]:
    return [slot if slot is None or isinstance(slot, Tensor) else Tensor.from_numpy(slot) for slot in slots]


@attrs.define(eq=False)
class TensorArray:
    """A list of tensors. An empty slot is None."""

    slots: list[Tensor | None] = attrs.field(factory=list, converter=_as_slots)

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, index: int) -> Tensor | None:
        return self.slots[index]

    def __iter__(self) -> Iterator[Tensor | None]:
        return iter(self.slots)


def as_numpy(source: Any) -> np.ndarray:
    """A contiguous, aligned array in this machine's byte order, copied only if need be."""
    if type(source).__name__ == "MaskedArray" and source.mask.any():  # by name: numpy.ma is slow to import
        raise InputError("a masked array has no value for its masked elements; fill them first")
    try:
        array = np.asarray(source)
    except (TypeError, ValueError, RuntimeError) as error:
        raise_if_from_signal(error)
        raise InputError(f"{type(source).__name__} is not an array: {error}") from None
    if array.dtype.kind in "OUS":
        raise InputError(f"expected an array of numbers, not {type(source).__name__} {str(source)[:40]!r}")
    dtype, flags = as_dtype(array.dtype), array.flags
    limits.check_elements(array.size, array.shape)
    return array if flags.c_contiguous and flags.aligned and array.dtype.isnative else np.array(array, dtype, order="C")


def wrap(array: np.ndarray, device: Device = HOST) -> Tensor:
    """A tensor that shares a contiguous array."""
    return Tensor(array.shape, array.dtype, device, as_bytes(array))


def as_tensor(source: Any, devices: Iterable[Device]) -> Tensor:
    """A tensor for anything that a caller may pass, sharing its memory where possible."""
    if isinstance(source, Tensor):
        return source
    if isinstance(source, np.ndarray) or not hasattr(source, "__dlpack_device__"):
        return wrap(as_numpy(source))
    try:
        for device in devices:
            if isinstance(tensor := device.import_dlpack(source), Tensor):
                return tensor
        if source.__dlpack_device__()[0] in _DLPACK_HOST_DEVICES:
            return wrap(as_numpy(np.from_dlpack(source)))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise_if_from_signal(error)
        raise InputError(f"this {type(source).__name__} cannot be shared through DLPack: {error}") from None
    raise InputError(f"this {type(source).__name__} is on a device that the target cannot reach; copy it to the host")


def moved_to(tensor: Tensor, device: Device) -> Tensor:
    """The tensor as `device` can use it. The two may share memory."""
    if tensor.device is device:
        return tensor
    try:
        return Tensor(tensor.shape, tensor.dtype, device, device.adopt(tensor), tensor.lod)
    except Exception as error:
        blame(error, device.plugin_name, "copying to the device")
        raise


def copy_to(tensor: Tensor, device: Device) -> Tensor:
    """A tensor on `device` that shares nothing with this one."""
    memory = moved_to(tensor, device).memory
    if memory is tensor.memory:
        try:
            memory = device.allocate(tensor.nbytes)
            device.copy(memory, tensor.memory, tensor.nbytes)
        except Exception as error:
            blame(error, device.plugin_name, "copying within the device")
            raise
    return Tensor(tensor.shape, tensor.dtype, device, memory, [list(level) for level in tensor.lod])


def checked_lod(lod: Any, shape: tuple[int, ...]) -> list[list[int]]:
    """The LoD as plain lists, once it is seen to describe the rows of `shape`."""
    try:
        levels = [np.asarray(list(level)) for level in (() if lod is None else lod)]
    except (TypeError, ValueError):
        raise InputError(f"a LoD is a list of lists of offsets, such as [[0, 3, 7]], not {lod!r}") from None
    if levels and not shape:
        raise InputError("a scalar has no rows for a LoD to describe")
    for level, end in zip(levels, [*(level.size - 1 for level in levels[1:]), *shape[:1]]):
        are_offsets = level.ndim == 1 and level.size and level.dtype.kind in "iu"
        if not are_offsets or level[0] != 0 or level[-1] != end or (level[1:] < level[:-1]).any():
            raise InputError(f"LoD offsets must be integers that rise from 0 to {end}, unlike {level.tolist()}")
    return [level.tolist() for level in levels]


def _checked_shape(shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, Iterable) or not all(isinstance(n, int | np.integer) and n >= 0 for n in shape):
        raise InputError(f"a shape is a sequence of sizes, not {shape!r}")
    sizes = tuple(map(int, shape))
    limits.check_elements(math.prod(sizes), sizes)
    return sizes
