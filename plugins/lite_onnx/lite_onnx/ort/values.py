"""`OrtValue`: a tensor on the host or on a GPU."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import DTypeLike

from lite_core import InputError
from lite_onnx import tensors
from lite_onnx.ort import arrays, errors
from lite_onnx.ort.arrays import Array
from lite_onnx.ort.devices import HOST, OrtDevice, OrtMemoryInfo

_STRING = 8
# bfloat16 and the 8-bit floats, which NumPy lacks, are held as integers of their width.
_HELD_AS = {16: np.dtype(np.uint16)} | dict.fromkeys(range(17, 21), np.dtype(np.uint8))

ElementType = DTypeLike | int
"""NumPy's type, or ONNX's code for it."""


class OrtValue:
    """The class methods make one. An output that is bound and not yet computed has no value."""

    def __init__(self, content: Array | list[object] | None, element: int = 0) -> None:
        self._content = content
        """A list is a sequence, which only a model that was handed to ONNX Runtime gives."""
        self._element = element

    @classmethod
    @errors.raising(RuntimeError)
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On the host, the value shares a contiguous array's memory."""
        return cls(arrays.moved(_dense(numpy_obj), OrtDevice.make(device_type, device_id, vendor_id)))

    @classmethod
    @errors.raising(RuntimeError)
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, /, onnx_element_type: int) -> OrtValue:
        """The array's bytes, read as another type of the same width."""
        dtype, element = element_type_of(onnx_element_type)
        if (array := _dense(data)).itemsize != dtype.itemsize:
            raise InputError(f"{data.dtype} has another width than {tensors.element_name(element)}")
        return cls(array.view(dtype), element)

    @classmethod
    @errors.raising(RuntimeError)
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        """An uninitialised value."""
        if memory_info and (device_type, device_id, vendor_id) != ("cpu", 0, -1):
            warnings.warn("memory_info decides the device, and the other arguments are ignored", stacklevel=3)
        device = memory_info._device if memory_info else OrtDevice.make(device_type, device_id, vendor_id)
        dtype, element = element_type_of(element_type)
        return cls(arrays.empty(shape, dtype, device), element)

    @classmethod
    @errors.raising(RuntimeError)
    def from_dlpack(cls, data: object, /) -> OrtValue:
        return cls(arrays.from_dlpack(data))

    @classmethod
    def ort_value_from_sparse_tensor(cls, sparse_tensor: object) -> NoReturn:
        raise errors.refusal("Lite has no sparse inputs or outputs")

    def as_sparse_tensor(self) -> NoReturn:
        raise errors.misuse("this OrtValue holds no sparse tensor")

    @property
    def _array(self) -> Array:
        if self._content is None or isinstance(self._content, list):
            raise errors.misuse("this OrtValue holds no tensor")
        return self._content

    @property
    def _is_foreign_to_numpy(self) -> bool:
        return self._element in _HELD_AS

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return self.has_value() and not self.is_tensor_sequence()

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def data_ptr(self) -> int:
        return arrays.address_of(self._array) if self._array.size else 0

    def device_name(self) -> str:
        return "cpu" if arrays.device_of(self._array) == HOST else "cuda"

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return self._element or (
            _STRING if self._array.dtype == object else tensors.element_code(self._array.dtype.name)
        )

    def data_type(self) -> str:
        return f"tensor({tensors.element_name(self.element_type())})"

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def numpy(self) -> np.ndarray:
        """On the host the array shares the value's memory. From a GPU it is a copy."""
        if self._is_foreign_to_numpy:
            raise errors.misuse(f"NumPy has no type for {self.data_type()}")
        return arrays.moved(self._array, HOST)

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        """Overwrite the contents, which stay at their address."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise errors.misuse(f"expected a NumPy array or an OrtValue, not {type(data).__name__}", TypeError)
        source, mine = data._array if isinstance(data, OrtValue) else _dense(data), self._array
        if (source.size, source.dtype) != (mine.size, mine.dtype):
            raise errors.misuse(f"{source.dtype}{list(source.shape)} does not fit {mine.dtype}{list(mine.shape)}")
        if isinstance(mine, np.ndarray) and not mine.flags.writeable:
            raise errors.misuse("this OrtValue shares the memory of a read-only array")
        arrays.copy_into(mine, source)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, *, stream: int | None = None, **options: object) -> object:
        if self._is_foreign_to_numpy:
            raise errors.misuse(f"Lite cannot export {self.data_type()}", BufferError, RuntimeError)
        return self._array.__dlpack__(stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        raise errors.misuse(f"there are {len(src)} values to copy, and {len(dst)} to copy them to")
    for source, destination in zip(src, dst):
        destination.update_inplace(source)


def element_type_of(given: ElementType) -> tuple[np.dtype, int]:
    """The type of the array that holds such elements, and ONNX's code for them."""
    try:
        element = given if isinstance(given, int) else tensors.element_code(np.dtype(given).name)
    except TypeError:
        raise errors.misuse(f"{given!r} is not a type of NumPy's or a code of ONNX's", TypeError) from None
    return _HELD_AS[element] if element in _HELD_AS else tensors.element_type(element), element


def _dense(array: np.ndarray) -> np.ndarray:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise errors.misuse(f"expected a NumPy array of real numbers, not {getattr(array, 'dtype', type(array))}")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")
