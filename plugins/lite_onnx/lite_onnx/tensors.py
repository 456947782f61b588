"""Element types, and tensors as a file stores them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lite_core import ModelError, TensorType, UnsupportedError, limits
from lite_core.graph import Value
from lite_core.toolkit.protobuf import text
from lite_onnx.messages import SparseTensorProto, TensorProto

_LISTING = """
    undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 complex128
    bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2
"""
_NAMES = _LISTING.split()
_DTYPES = {code: np.dtype(_NAMES[code]) for code in (*range(1, 8), *range(9, 14))}

_BFLOAT16 = 16
_PACKED = {21: (4, np.uint8), 22: (4, np.int8), 25: (2, np.uint8), 26: (2, np.int8)}
STORAGE_ONLY = {_BFLOAT16, *_PACKED}
"""Types that NumPy lacks. Such a weight is widened to a NumPy type, and only casts and dequantisers may read it."""


class Extent(NamedTuple):
    """A run of bytes in a file beside the model."""

    location: str
    offset: int
    length: int


Weights = Mapping[Extent | int, np.ndarray]
"""The bytes of tensors: external ones by their extent, and large ones in the model's own file by their offset."""


def element_type(code: int) -> np.dtype:
    if code not in _DTYPES:
        raise UnsupportedError(f"type {_NAMES[code] if 0 <= code < len(_NAMES) else code} is not supported")
    return _DTYPES[code]


def element_name(code: int) -> str:
    """As ONNX spells it in a type, such as "float" in tensor(float)."""
    return {"float32": "float", "float64": "double"}.get(_NAMES[code], _NAMES[code])


def element_code(name: str) -> int:
    """For a name as ONNX spells it, such as FLOAT or INT64."""
    spelt = {"FLOAT": "float32", "DOUBLE": "float64"}.get(name, name.lower())
    if spelt not in _NAMES:
        raise UnsupportedError(f"type {name} is not supported")
    return _NAMES.index(spelt)


def is_readable(tensor: TensorProto) -> bool:
    return tensor.element in _DTYPES or tensor.element in STORAGE_ONLY


def extent_of(tensor: TensorProto) -> Extent:
    """Where an external tensor's data lies. A length of 0 means that none is given, as in ONNX Runtime."""
    dtype, count = _stored_as(tensor.element, math.prod(_checked_shape(tensor.dims[:])))
    entries = {entry.key: entry.value for entry in tensor.external}
    numbers = entries.get(b"offset") or b"0", entries.get(b"length") or b"0"
    if not entries.get(b"location") or not all(number.isdigit() and len(number) < 20 for number in numbers):
        raise ModelError("the location, offset or length of its external data is damaged")
    offset, length = map(int, numbers)
    if length:
        _check_length(length, dtype, count)
    return Extent(text(entries[b"location"]), offset, count * dtype.itemsize)


def decode(tensor: TensorProto, weights: Weights) -> np.ndarray:
    """The array in a tensor message. Bytes from `weights` are not copied."""
    if is_packed(tensor):
        return PackedWeight(tensor, weights).constant
    stored, shape = _stored(tensor, weights)
    if tensor.element == _BFLOAT16:
        return (stored.astype(np.uint32) << 16).view(np.float32).reshape(shape)
    return stored.reshape(shape)


def is_packed(tensor: TensorProto) -> bool:
    return tensor.element in _PACKED


class PackedWeight(Value):
    """A constant of 2 or 4 bits, which is widened to bytes only if it is read. `stored` is the file's own bytes."""

    __slots__ = ("_widened", "bits", "stored")
    _widened: np.ndarray | None

    def __init__(self, tensor: TensorProto, weights: Weights) -> None:
        (self.stored, shape), (self.bits, dtype) = _stored(tensor, weights), _PACKED[tensor.element]
        super().__init__(TensorType(dtype, shape), None)
        self.is_constant = True

    @property
    def constant(self) -> np.ndarray:
        if self._widened is None:
            spare = 8 - self.bits
            spread = self.stored.astype(f"<u{8 // self.bits}")
            for position in range(1, 8 // self.bits):  # each value goes to the low bits of a byte of its own
                spread |= (spread >> position * self.bits & (1 << self.bits) - 1) << position * 8
            values = spread.view(self.dtype)[: self.type.size]
            values *= 1 << spare  # drops the other bits, and the shift back extends the sign
            values >>= spare
            self._widened = values.reshape(self.type.shape)
        return self._widened

    @constant.setter
    def constant(self, array: np.ndarray | None) -> None:
        self._widened = array


def _stored(tensor: TensorProto, weights: Weights) -> tuple[np.ndarray, list[int]]:
    """The flat array that the file holds, and the tensor's shape."""
    shape = _checked_shape(tensor.dims[:])
    if tensor.HasField("segment"):
        raise UnsupportedError("tensors in segments are not supported")
    return _elements(tensor, weights, *_stored_as(tensor.element, math.prod(shape))), shape


def decode_sparse(sparse: SparseTensorProto, weights: Weights) -> np.ndarray:
    element_type(sparse.values.element)
    shape = _checked_shape(sparse.dims[:])
    values, indices = decode(sparse.values, weights), decode(sparse.indices, weights)
    dense = np.zeros(shape, values.dtype)
    indexed = dense.reshape(-1) if indices.ndim == 1 else dense
    coordinates = indices[:, None] if indices.ndim == 1 else indices
    fits = indices.dtype == np.int64 and values.ndim == 1 and coordinates.shape == (len(values), indexed.ndim)
    if not fits or not indexed.ndim or ((coordinates < 0) | (coordinates >= indexed.shape)).any():
        raise ModelError(f"the indices of a sparse tensor do not fit its values or its shape {shape}")
    indexed[tuple(coordinates.T)] = values
    return dense


def _checked_shape(shape: list[int]) -> list[int]:
    if len(shape) > 32 or min(shape, default=0) < 0:
        raise ModelError(f"{shape[:33]} is not a shape")
    limits.check_elements(math.prod(size for size in shape if size), shape)
    return shape


def _elements(tensor: TensorProto, weights: Weights, dtype: np.dtype, count: int) -> np.ndarray:
    if tensor.is_external:
        raw = weights.get(extent_of(tensor))
    elif offset := tensor.raw_at or (dtype == np.float32 and tensor.floats_at):
        raw = weights.get(offset)
    elif tensor.HasField("raw"):
        raw = tensor.raw
    else:
        return _listed(tensor, dtype, count)
    if raw is None:
        raise ModelError("its data is damaged")
    _check_length(len(raw), dtype, count)
    if dtype == np.bool_:
        return np.frombuffer(raw, np.uint8) != 0
    array = np.frombuffer(raw, dtype.newbyteorder("<"))
    return array.astype(dtype, copy=not array.flags.aligned)


def _stored_as(code: int, count: int) -> tuple[np.dtype, int]:
    """The type and number of the items in which a file holds so many elements."""
    if code in _PACKED:
        return np.dtype(np.uint8), -(-count * _PACKED[code][0] // 8)
    return np.dtype(np.uint16) if code == _BFLOAT16 else element_type(code), count


def _check_length(length: int, dtype: np.dtype, count: int) -> None:
    if length != count * dtype.itemsize:
        raise ModelError(f"{count:,} values of {dtype} take {count * dtype.itemsize:,} bytes, not {length:,}")


def _listed(tensor: TensorProto, dtype: np.dtype, count: int) -> np.ndarray:
    fields = {"float32": "floats", "float64": "doubles", "int64": "int64s", "uint32": "uint64s", "uint64": "uint64s"}
    field = fields.get(dtype.name, "int32s")
    values = getattr(tensor, field)
    if len(values) != count:
        raise ModelError(f"its shape needs {count:,} values, and it has {len(values):,}")
    array = np.array(values[:], {"floats": "f4", "doubles": "f8", "uint64s": "u8"}.get(field, "i8"))
    return array.astype(np.uint16).view(dtype) if dtype == np.float16 else array.astype(dtype, copy=False)
