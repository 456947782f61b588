"""A GPU's primary context, which CuPy and PyTorch use too, and calls of the driver's API."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from ctypes import byref, c_void_p

from lite_core import LimitError, TargetError
from lite_cuda.discovery import driver

OUT_OF_MEMORY = 2
"""The status in both the driver's API and the runtime's."""
_RELAXED_CAPTURE = 2


def call_driver(name: str, *arguments: object) -> None:
    if status := getattr(driver(), name)(*arguments):
        text = ctypes.c_char_p()
        driver().cuGetErrorString(status, byref(text))
        problem = f"{name} failed on the GPU: {(text.value or b'unknown error').decode()}"
        raise LimitError(f"{problem}. Free some of its memory.") if status == OUT_OF_MEMORY else TargetError(problem)


@contextlib.contextmanager
def beside_any_capture() -> Iterator[None]:
    """By default, freeing memory on any thread ruins a graph that another library is capturing at that moment."""
    mode = ctypes.c_int(_RELAXED_CAPTURE)
    driver().cuThreadExchangeStreamCaptureMode(byref(mode))
    try:
        yield
    finally:
        driver().cuThreadExchangeStreamCaptureMode(byref(mode))


class PrimaryContext:
    """`with context:` makes it current, and afterwards restores the context that the thread had, if any.

    `cudaSetDevice` could not do this: a thread without a context counts as being on device 0, so switching back would
    create a context on that GPU.
    """

    def __init__(self, index: int) -> None:
        self.handle = c_void_p()
        call_driver("cuDevicePrimaryCtxRetain", byref(self.handle), index)
        self.address = self.handle.value

    def __enter__(self) -> None:
        call_driver("cuCtxPushCurrent_v2", self.handle)

    def __exit__(self, *_: object) -> None:
        driver().cuCtxPopCurrent_v2(byref(c_void_p()))

    def destroy_with(self, holder: object, destroy: Callable[..., object], *arguments: object) -> None:
        """Call `destroy` in this context once `holder` has been garbage-collected.

        That may happen on any thread, where a CUDA call with no current context would create one on GPU 0.
        """

        def finalize(process: int = os.getpid()) -> None:
            if process == os.getpid():
                with self, beside_any_capture():
                    destroy(*arguments)

        weakref.finalize(holder, finalize).atexit = False


@functools.cache
def primary_context(index: int) -> PrimaryContext:
    return PrimaryContext(index)
