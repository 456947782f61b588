"""A device's bytes, and the host's as NumPy arrays."""

from typing import Any

import numpy as np

Memory = Any
"""A device's own handle to some bytes, with an `nbytes` attribute. It frees them when it is dropped."""

BYTE = np.dtype(np.uint8)  # `view` takes twice as long with the scalar type, for each input of each call


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A contiguous array as host memory, without a copy."""
    return array.ravel().view(BYTE)


def as_array(memory: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.ndarray(shape, dtype, memory)
