"""Enqueueing kernels without an event.

pyopencl asks for an event with every launch, which costs a GPU about 2 us each time. So `clEnqueueNDRangeKernel` is
called directly wherever it can be found.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Sequence

import pyopencl as cl

_pack_sizes = struct.Struct("3N").pack


def _unavailable(*_: object) -> int:
    return cl.status_code.INVALID_OPERATION


@functools.cache
def _native() -> Callable[..., int]:
    """The `clEnqueueNDRangeKernel` that pyopencl itself calls: a preloaded library's, or else its ICD loader's."""
    for library in (None, cl._cl.__file__) if sys.platform == "linux" else ():
        if function := getattr(ctypes.CDLL(library), "clEnqueueNDRangeKernel", None):
            return function
    return _unavailable


class Enqueuer:
    """Enqueues one kernel on one queue. The caller keeps both alive."""

    def __init__(self, queue: cl.CommandQueue, kernel: cl.Kernel) -> None:
        self._enqueue = functools.partial(_native(), *map(ctypes.c_void_p, (queue.int_ptr, kernel.int_ptr)), 3, None)

    def for_grid(self, grid: Sequence[int], group: Sequence[int]) -> Callable[[], int]:
        """A function that enqueues the kernel and returns OpenCL's status, which is zero on success."""
        return functools.partial(self._enqueue, _pack_sizes(*grid), _pack_sizes(*group), 0, None, None)
