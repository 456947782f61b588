"""Adapters for other libraries' streams, and for DLPack."""

from __future__ import annotations

from collections.abc import Callable

import attrs
import cupy
from cupy.cuda import runtime

from lite_core import InputError
from lite_cuda.primary_context import PrimaryContext

DLPACK_CUDA, DLPACK_MANAGED = 2, 13


@attrs.frozen
class DLPackObject:
    capsule: Callable[[dict[str, object]], object]
    """Makes the capsule from the consumer's keyword arguments."""
    device: tuple[int, int]

    def __dlpack__(self, **options: object) -> object:
        return self.capsule(options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device


@attrs.frozen
class _StreamHandle:
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def new_stream(context: PrimaryContext) -> cupy.cuda.Stream:
    """A CuPy stream that is destroyed in its own context."""
    owner = _StreamHandle(runtime.streamCreateWithFlags(runtime.streamNonBlocking))
    context.destroy_with(owner, runtime.streamDestroy, owner.handle)
    return cupy.cuda.Stream.from_external(owner)


def as_cupy_stream(stream: object, index: int) -> cupy.cuda.Stream:
    device = getattr(stream, "device_id", getattr(stream, "device_index", index))
    if device not in (index, -1):
        raise InputError(f"the stream belongs to cuda:{device}, not cuda:{index}")
    if hasattr(stream, "cuda_stream"):
        stream = _StreamHandle(stream.cuda_stream)
    if not hasattr(stream, "__cuda_stream__"):
        raise InputError(f"a stream is CuPy's or PyTorch's, or has __cuda_stream__, unlike {stream!r}")
    return cupy.cuda.Stream.from_external(stream)
