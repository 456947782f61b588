"""A real GPU, by way of CuPy: its memory, its stream, and sharing tensors with other libraries."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import cupy
import numpy as np
from cupy.cuda import runtime

from lite_core import InputError, LimitError, TargetError, Tensor, TensorType, limits
from lite_core.backend import DeviceOptions
from lite_cuda.device import Call, Chip, CudaDevice, Memory
from lite_cuda.discovery import refuse_after_fork
from lite_cuda.graphs import Graph, loader_for
from lite_cuda.interop import DLPACK_CUDA, DLPACK_MANAGED, DLPackObject, as_cupy_stream
from lite_cuda.source import Source
from lite_cuda.staging import staging_for

_Method = TypeVar("_Method", bound=Callable[..., Any])

_LEGACY_STREAM = 1
_VECTOR_BYTES = 16
_TIMINGS = 3
_IDLE_BYTES = 128 << 20


def _on_gpu(method: _Method) -> _Method:
    """Run with this GPU current, leave the caller's choice as it was, and raise only Lite's errors."""

    @functools.wraps(method)
    def guarded(self: Gpu, *arguments: Any) -> Any:
        refuse_after_fork()
        try:
            if runtime.getDevice() == self.index:
                return method(self, *arguments)
            with cupy.cuda.Device(self.index):
                return method(self, *arguments)
        except (cupy.cuda.memory.OutOfMemoryError, runtime.CUDARuntimeError) as error:
            if isinstance(error, MemoryError) or error.status == runtime.errorMemoryAllocation:
                advice = 'Use smaller inputs or precision="float16", or free what others hold there.'
                raise LimitError(f"{self.name} is out of memory ({error}). {advice}") from None
            raise TargetError(f"{self.name} failed: {error}") from None

    return cast(_Method, guarded)


class Gpu(CudaDevice):
    def __init__(self, index: int, chip: Chip, options: DeviceOptions) -> None:
        super().__init__(chip, options)
        self.index = index
        self._has_own_stream = options.stream is None
        self._open(options.stream)

    @_on_gpu
    def _open(self, stream: Any) -> None:
        # One pool for one stream: what is freed can be handed out at once, since later work runs later.
        self._pool = cupy.cuda.MemoryPool()
        self._retired: list[Any] = []
        self._loader, self._staging = loader_for(self.index, self.chip), staging_for(self.index)
        self.stream = cupy.cuda.Stream(non_blocking=True) if stream is None else as_cupy_stream(stream, self.index)
        self._stream_owner = stream  # kept alive

    @property
    def compiled(self) -> int:
        """How many kernels this process has compiled, rather than found in the cache."""
        return self._loader.compiler.compiled

    def array(self, tensor: Tensor) -> Any:
        """A CuPy array that shares one of this device's tensors, for work on `stream`."""
        if tensor.device is not self:
            raise InputError(f"{tensor!r} is not in this context")
        memory = cupy.cuda.UnownedMemory(tensor.memory.address, tensor.nbytes, tensor.memory, self.index)
        return cupy.ndarray(tensor.shape, tensor.dtype, cupy.cuda.MemoryPointer(memory, 0))

    def allocate(self, nbytes: int) -> Memory:
        return self._allocate(nbytes, _rounded(nbytes))

    def upload(self, array: np.ndarray) -> Memory:
        """Weights get no room to spare."""
        memory = self._allocate(array.nbytes, max(array.nbytes, 1))
        self.write(memory, np.ascontiguousarray(array))
        return memory

    @_on_gpu
    def _allocate(self, nbytes: int, room: int) -> Memory:
        limits.check_memory(nbytes)
        if count := len(self._retired):
            runtime.deviceSynchronize()  # whoever shared them may still be reading, on any stream
            del self._retired[:count]  # the collector may have added more meanwhile
        pool = self._pool
        held = pool.total_bytes()
        block = pool.malloc(room)
        if pool.total_bytes() > held and pool.free_bytes() > _IDLE_BYTES:
            pool.free_all_blocks()
        return Memory(block.ptr, nbytes, block)

    @_on_gpu
    def write(self, memory: Memory, array: np.ndarray) -> None:
        if array.nbytes:
            self._staging.upload(memory.address, array, self.stream.ptr)
        if memory.is_shared:
            self.release_shared()

    @_on_gpu
    def read(self, memory: Memory, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if 0 in shape:
            return np.empty(shape, dtype)
        nbytes = functools.reduce(int.__mul__, shape, dtype.itemsize)
        return self._staging.download(memory.address, nbytes, self.stream.ptr).view(dtype).reshape(shape)

    @_on_gpu
    def copy(self, destination: Memory, source: Memory, nbytes: int) -> None:
        if nbytes:
            runtime.memcpyAsync(destination.address, source.address, nbytes, runtime.memcpyDefault, self.stream.ptr)
        if destination.is_shared or source.is_shared:
            self.release_shared()

    def adopt(self, tensor: Tensor) -> Memory:
        if not isinstance(tensor.device, Gpu):
            memory = self.allocate(tensor.nbytes)
            self.write(memory, tensor.numpy(copy=False))
            return memory
        tensor.device.synchronize()
        memory = self.allocate(tensor.nbytes)
        self.copy(memory, tensor.memory, tensor.nbytes)
        self.synchronize()
        return memory

    @_on_gpu
    def synchronize(self) -> None:
        runtime.streamSynchronize(self.stream.ptr)

    def release_shared(self) -> None:
        """DLPack does not say which stream its owner will use next, unless that is the one we were given."""
        if self._has_own_stream:
            self.synchronize()

    @_on_gpu
    def import_dlpack(self, source: Any) -> Tensor | None:
        kind, index = source.__dlpack_device__()
        if kind not in (DLPACK_CUDA, DLPACK_MANAGED) or index != self.index:
            return None
        # The producer makes our stream wait for its own current one.
        capsule = source.__dlpack__(stream=self.stream.ptr or _LEGACY_STREAM)
        array = cupy.from_dlpack(DLPackObject(lambda _: capsule, (kind, index)))
        dtype = TensorType(array.dtype, ()).dtype
        limits.check_elements(array.size, array.shape)
        if array.flags.c_contiguous and array.data.ptr % _VECTOR_BYTES == 0:
            return Tensor(array.shape, dtype, self, Memory(array.data.ptr, array.nbytes, array, is_shared=True))
        tensor = Tensor(array.shape, dtype, self, self.allocate(array.nbytes))
        with self.stream:
            self.array(tensor)[...] = array
        self.release_shared()
        return tensor

    def export_dlpack(self, tensor: Tensor) -> Any:
        return DLPackObject(functools.partial(self._capsule, tensor), (DLPACK_CUDA, self.index))

    @_on_gpu
    def _capsule(self, tensor: Tensor, options: dict[str, Any]) -> Any:
        memory = tensor.memory
        if not memory.is_shared:
            memory.is_shared = True
            weakref.finalize(memory, self._retired.append, memory.owner).atexit = False
        with self.stream:  # CuPy makes the consumer's stream wait for the current one
            return self.array(tensor).__dlpack__(**options)

    def prepare(self, sources: Sequence[Source]) -> Any:
        refuse_after_fork()
        return self._loader.prepare(sources)

    def graph(self, calls: Sequence[Call]) -> Callable[[], None]:
        refuse_after_fork()
        graph = self._loader.graph(calls)
        return functools.partial(self._launch, lambda: graph)

    def graph_ahead(self, calls: Sequence[Call]) -> Callable[[], None]:
        return functools.partial(self._launch, self._loader.graph_ahead(calls))

    @_on_gpu
    def seconds(self, enqueue: Callable[[], None]) -> float:
        self._loader.wait()  # loading a kernel holds up launches, and the gap would be counted
        events = []
        for _ in range(_TIMINGS + 1):
            enqueue()  # the first keeps the GPU busy, so that the host's share of a launch is not counted
            events.append(self.stream.record())
        events[-1].synchronize()
        return min(map(cupy.cuda.get_elapsed_time, events, events[1:])) / 1000

    @_on_gpu
    def flag(self) -> tuple[Memory, np.ndarray]:
        block = cupy.cuda.alloc_pinned_memory(4)
        array = np.frombuffer(block, np.int32, 1)
        array[0] = 0
        return Memory(block.ptr, 4, block), array

    @_on_gpu
    def _launch(self, graph: Callable[[], Graph]) -> None:
        runtime.graphLaunch(graph().handle, self.stream.ptr)


def _rounded(nbytes: int) -> int:
    """Few sizes, so that the pool can reuse what another shape freed: powers of two, and finer ones when large."""
    bits = max(nbytes - 1, 1).bit_length()
    step = 1 << (bits if nbytes <= _IDLE_BYTES else bits - 3)
    return max(-(-nbytes // step), 1) * step
