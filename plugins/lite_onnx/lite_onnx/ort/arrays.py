"""The memory of values: NumPy's arrays on the host, and on a GPU those of CuPy, which the cuda target brings.

Each function has finished its work on the GPU when it returns.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
from collections.abc import Sequence
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

import lite_core as lite
from lite_onnx.ort.devices import HOST, OrtDevice

Array: TypeAlias = Any
"""A contiguous array of NumPy's or CuPy's."""

_DLPACK_HOST, _DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED = 1, 2, 3, 13


@functools.cache
def _cupy(gpu: int) -> ModuleType:
    lite.Context(f"cuda:{gpu}")  # its error says what is missing
    return importlib.import_module("cupy")


def device_of(array: Array) -> OrtDevice:
    return HOST if isinstance(array, np.ndarray) else OrtDevice(array.device.id)


def address_of(array: Array) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def empty(shape: Sequence[int], dtype: np.dtype, device: OrtDevice) -> Array:
    shape = _checked(shape)
    try:
        if device.gpu is None:
            return np.empty(shape, dtype)
        cupy = _cupy(device.gpu)
        with cupy.cuda.Device(device.gpu):
            return cupy.empty(shape, dtype)
    except MemoryError:
        raise lite.LimitError(f"out of memory for a value of {dtype}{list(shape)}") from None


def at_address(address: int, shape: Sequence[int], dtype: np.dtype, device: OrtDevice) -> Array:
    """The caller's memory, which the caller keeps alive."""
    shape = _checked(shape)
    if not (nbytes := math.prod(shape) * dtype.itemsize):
        return empty(shape, dtype, device)
    if not isinstance(address, int | np.integer) or address <= 0:
        raise lite.InputError(f"buffer_ptr must be the address of {nbytes:,} bytes, not {address!r}")
    if device.gpu is None:
        return np.ndarray(shape, dtype, memoryview((ctypes.c_byte * nbytes).from_address(int(address))))
    cupy = _cupy(device.gpu)
    memory = cupy.cuda.UnownedMemory(int(address), nbytes, None, device.gpu)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def from_dlpack(source: Any) -> Array:
    """Shares the memory of a DLPack object or capsule."""
    if not hasattr(source, "__dlpack__"):
        source = _around_capsule(source)
    kind, index = source.__dlpack_device__()
    if kind in (_DLPACK_HOST, _DLPACK_PINNED):
        array = np.from_dlpack(source)
    elif kind in (_DLPACK_CUDA, _DLPACK_MANAGED):
        cupy = _cupy(index)
        with cupy.cuda.Device(index):
            array = cupy.from_dlpack(source)
            cupy.cuda.get_current_stream().synchronize()  # the producer has made this stream wait for its own
    else:
        raise lite.InputError(f"this tensor is on a device of DLPack's type {kind}, which Lite cannot reach")
    if not array.flags.c_contiguous:
        raise lite.InputError("a tensor must be contiguous to become an OrtValue")
    return array


def of_tensor(tensor: lite.Tensor, device: OrtDevice) -> Array:
    """A result, on `device`. It is copied only if it is elsewhere."""
    if device == HOST or tensor.device.in_host_memory or not tensor.nbytes:
        return moved(tensor.numpy(copy=False), device)
    return moved(from_dlpack(tensor), device)


def moved(array: Array, device: OrtDevice) -> Array:
    """The array itself if it is on `device`, else a copy there."""
    if device_of(array) == device:
        return array
    if device == HOST:
        return array.get()
    copy_into(there := empty(array.shape, array.dtype, device), array)
    return there


def copy_into(destination: Array, source: Array) -> None:
    """The two have one type and as many elements."""
    if (gpu := device_of(destination).gpu) is None:
        destination[...] = moved(source, HOST).reshape(destination.shape)
    elif destination.size:
        cupy = _cupy(gpu)
        with cupy.cuda.Device(gpu):
            if device_of(source).gpu == gpu:
                destination.data.copy_from_device_async(source.data, source.nbytes)
            else:
                destination.set(moved(source, HOST).reshape(destination.shape))
            cupy.cuda.get_current_stream().synchronize()


def synchronize(device: OrtDevice) -> None:
    """Wait for all of a GPU's streams."""
    if device.gpu is not None:
        _cupy(device.gpu).cuda.Device(device.gpu).synchronize()


def _checked(shape: Sequence[int]) -> tuple[int, ...]:
    if not all(hasattr(size, "__index__") and size >= 0 for size in shape):
        raise lite.InputError(f"a shape is a sequence of sizes, not {shape!r}")
    return tuple(map(int, shape))


def _around_capsule(capsule: object) -> SimpleNamespace:
    """NumPy and CuPy take only objects, which say where they are. A DLTensor says that after its first pointer."""
    content = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    try:
        tensor = content(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    except ValueError:
        raise lite.InputError(f"{type(capsule).__name__} is neither a DLPack object nor an unused capsule") from None
    device = tuple((ctypes.c_int32 * 2).from_address(tensor + ctypes.sizeof(ctypes.c_void_p)))
    return SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: device)
