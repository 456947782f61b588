"""A real GPU, by way of CuPy: its memory, its stream, and sharing tensors with other libraries."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from lite_core import InputError, LimitError, TargetError, Tensor, TensorType, limits
from lite_core.backend import DeviceOptions, DeviceTensor
from lite_cuda.commands import CudaCommands
from lite_cuda.deferred_release import DeferredRelease
from lite_cuda.device import Chip, CudaDevice, Function, GraphNode, ImageMap, Memory
from lite_cuda.discovery import refuse_after_fork
from lite_cuda.functions import load_function
from lite_cuda.graphs import GraphExec, loader_for
from lite_cuda.interop import DLPACK_CUDA, DLPACK_MANAGED, DLPackObject, as_cupy_stream, new_stream
from lite_cuda.primary_context import OUT_OF_MEMORY, PrimaryContext, beside_any_capture, primary_context
from lite_cuda.source import Source
from lite_cuda.staging import staging_for
from lite_cuda.tensor_maps import encode_image

_P = ParamSpec("_P")
_Result = TypeVar("_Result")

_VECTOR_BYTES = 16
_TIMINGS = 3
_IDLE_BYTES = 128 << 20


def _on_gpu(method: Callable[Concatenate[Gpu, _P], _Result]) -> Callable[Concatenate[Gpu, _P], _Result]:
    """Run the method in this GPU's context, restore the caller's afterwards, and raise only Lite's errors."""

    @functools.wraps(method)
    def guarded(self: Gpu, /, *arguments: _P.args, **options: _P.kwargs) -> _Result:
        refuse_after_fork()
        try:
            current = driver.ctxGetCurrent()
            if current == self._context.address and self._thread_stream is None:
                return method(self, *arguments, **options)
            if not current and self.index == 0:
                runtime.setDevice(0)  # GPU 0 is a thread's default, and its later calls then need no switch
            with self._context, self._in_order_with_thread():
                return method(self, *arguments, **options)
        except (cupy.cuda.memory.OutOfMemoryError, runtime.CUDARuntimeError, driver.CUDADriverError) as error:
            if isinstance(error, MemoryError) or error.status == OUT_OF_MEMORY:
                advice = 'Use smaller inputs or precision="float16", or free what others hold there.'
                raise LimitError(f"{self.name} is out of memory ({error}). {advice}") from None
            raise TargetError(f"{self.name} failed: {error}") from None

    return guarded


class Gpu(CudaDevice):
    def __init__(self, index: int, chip: Chip, options: DeviceOptions) -> None:
        super().__init__(chip, options)
        self.index = index
        self._has_own_stream = options.stream is None
        self._context = primary_context(index)
        self._thread_stream: cupy.cuda.Stream | None = None
        self._open(options.stream)

    @_on_gpu
    def _open(self, stream: object) -> None:
        # The pool serves one stream, so a freed block can be reused at once: later work on it runs after earlier work.
        self._pool = cupy.cuda.MemoryPool(functools.partial(_new_block, self._context, self.index))
        self._must_empty_pool = False
        self._deferred = DeferredRelease(self._context)
        self._loader, self._staging = loader_for(self.index, self.chip), staging_for(self.index)
        given = None if stream is None else as_cupy_stream(stream, self.index)
        is_per_thread = given is not None and given.ptr == runtime.streamPerThread
        self.stream = new_stream(self._context) if given is None or is_per_thread else given
        self._thread_stream = given if is_per_thread else None
        self._stream_owner = stream  # kept alive
        self._nothing = _Allocation(self._context, 1)  # for all empty tensors, so that they change no argument table

    @contextlib.contextmanager
    def _in_order_with_thread(self) -> Iterator[None]:
        """Order the work inside the block with the calling thread's per-thread default stream, if the user chose that.

        That stream differs in each thread, but the pool and the arenas need a single order. So the work goes to Lite's
        own stream, and events make each of the two streams wait for the other.
        """
        if (theirs := self._thread_stream) is not None:
            self.stream.wait_event(theirs.record(cupy.cuda.Event(disable_timing=True)))
        yield
        if theirs is not None:
            theirs.wait_event(self.stream.record(cupy.cuda.Event(disable_timing=True)))

    @property
    def compiled(self) -> int:
        """How many kernels this process has compiled, rather than found in the cache."""
        return self._loader.compiler.compiled

    def array(self, tensor: DeviceTensor) -> cupy.ndarray:
        """A CuPy array that shares one of this device's tensors, for work on `stream`."""
        if tensor.device is not self:
            raise InputError(f"{tensor!r} is not in this context")
        if tensor.memory.is_external:
            self._deferred.hold_when_dropped(tensor.memory)
        memory = cupy.cuda.UnownedMemory(tensor.memory.address, tensor.nbytes, tensor.memory, self.index)
        return cupy.ndarray(tensor.shape, tensor.dtype, cupy.cuda.MemoryPointer(memory, 0))

    def allocate(self, nbytes: int) -> Memory:
        return self._allocate(nbytes, _rounded(nbytes)) if nbytes else Memory(self._nothing.address, 0, self._nothing)

    def upload(self, array: np.ndarray) -> Memory:
        """Weights never change size, so their allocation is not rounded up."""
        memory = self._allocate(array.nbytes, max(array.nbytes, 1))
        self.write(memory, np.ascontiguousarray(array))
        return memory

    @_on_gpu
    def _allocate(self, nbytes: int, capacity: int) -> Memory:
        limits.check_memory(nbytes)
        self._deferred.release_finished()
        pool = self._pool
        if self._must_empty_pool:
            self._must_empty_pool = False
            pool.free_all_blocks()
        held = pool.total_bytes()
        try:
            block = pool.malloc(capacity)
        except cupy.cuda.memory.OutOfMemoryError:
            self._deferred.release_all()
            block = pool.malloc(capacity)
        if pool.total_bytes() > held and pool.free_bytes() > _IDLE_BYTES:
            pool.free_all_blocks()
        return Memory(block.ptr, nbytes, block)

    @_on_gpu
    def host_array(self, nbytes: int) -> np.ndarray:
        return self._staging.inputs.array(nbytes)

    @beside_any_capture()  # a timer may call this
    @_on_gpu
    def empty_cache(self) -> None:
        self._deferred.release_finished()
        self._pool.free_all_blocks()
        self._must_empty_pool = True  # again later, since the last call's results may be pieces of a large block
        self._staging.empty_cache()

    @_on_gpu
    def write(self, memory: Memory, array: np.ndarray) -> None:
        if array.nbytes:
            self._staging.upload(memory.address, array, self.stream.ptr)
        if memory.is_external:
            self.release_external([memory])

    def sender(self, memory: Memory, array: np.ndarray) -> Callable[[], None]:
        return functools.partial(self._send, memory, array.ctypes.data, array)

    @_on_gpu
    def _send(self, memory: Memory, source: int, array: np.ndarray) -> None:
        """The driver has read memory that is not pinned by the time that it returns."""
        runtime.memcpyAsync(memory.address, source, array.nbytes, runtime.memcpyHostToDevice, self.stream.ptr)

    @_on_gpu
    def read(self, memory: Memory, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if 0 in shape:
            return np.empty(shape, dtype)
        nbytes = functools.reduce(int.__mul__, shape, dtype.itemsize)
        array = self._staging.download(memory.address, nbytes, self.stream.ptr)
        self._deferred.release_finished()
        return array.view(dtype).reshape(shape)

    @_on_gpu
    def copy(self, destination: Memory, source: Memory, nbytes: int) -> None:
        if nbytes:
            runtime.memcpyAsync(destination.address, source.address, nbytes, runtime.memcpyDefault, self.stream.ptr)
        if destination.is_external or source.is_external:
            self.release_external([destination, source])

    def adopt(self, tensor: DeviceTensor) -> Memory:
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
        self._deferred.release_finished()

    @_on_gpu
    def release_external(self, memories: Sequence[Memory]) -> None:
        """Wait for the work, unless the caller gave the stream. DLPack does not say which stream the owner uses next.

        Even on the caller's stream the memory is held until the work is done, since its owner may have allocated it on
        another stream, where it would be reused as soon as it is dropped.
        """
        if self._has_own_stream:
            runtime.streamSynchronize(self.stream.ptr)
        elif runtime.streamQuery(self.stream.ptr) != 0:  # a download may have waited for the work already
            self._deferred.hold_for_stream(memories, self.stream.ptr)

    @_on_gpu
    def import_dlpack(self, source: Any) -> Tensor | None:
        kind, index = source.__dlpack_device__()
        if kind not in (DLPACK_CUDA, DLPACK_MANAGED) or index != self.index:
            return None
        # The producer makes our stream wait for its own current one.
        capsule = source.__dlpack__(stream=self.stream.ptr or runtime.streamLegacy)
        array = cupy.from_dlpack(DLPackObject(lambda _: capsule, (kind, index)))
        dtype = TensorType(array.dtype, ()).dtype
        limits.check_elements(array.size, array.shape)
        theirs = Memory(array.data.ptr, array.nbytes, array, is_external=True)
        if array.flags.c_contiguous and array.data.ptr % _VECTOR_BYTES == 0:
            return Tensor(array.shape, dtype, self, theirs)
        tensor = Tensor(array.shape, dtype, self, self.allocate(array.nbytes))
        with self.stream:
            self.array(tensor)[...] = array
        self.release_external([theirs])
        return tensor

    def export_dlpack(self, tensor: DeviceTensor) -> DLPackObject:
        return DLPackObject(functools.partial(self._capsule, tensor), (DLPACK_CUDA, self.index))

    @_on_gpu
    def _capsule(self, tensor: DeviceTensor, options: dict[str, object]) -> object:
        tensor.memory.is_external = True
        with self.stream:  # CuPy makes the consumer's stream wait for the current one
            return self.array(tensor).__dlpack__(**options)

    def commands(self) -> CudaCommands:
        return CudaCommands(self)

    @_on_gpu
    def function(self, code: object, name: str) -> Function:
        return load_function(code, name, self._context, self._loader.compiler, self.chip)

    def load_kernels(self, sources: Sequence[Source]) -> object:
        refuse_after_fork()
        return self._loader.kernels.start(sources)

    def finish_compiling(self) -> None:
        self._loader.wait()

    @_on_gpu
    def image_map(self, image: ImageMap) -> bytes:
        return encode_image(image)

    def graph(self, nodes: Sequence[GraphNode]) -> Callable[[], None]:
        refuse_after_fork()
        graph = self._loader.graph(nodes)
        return functools.partial(self._launch, lambda: graph)

    def graph_in_background(self, nodes: Sequence[GraphNode]) -> Callable[[], None]:
        return functools.partial(self._launch, self._loader.graph_in_background(nodes))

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
    def fault_flag(self) -> tuple[Memory, np.ndarray]:
        block = cupy.cuda.alloc_pinned_memory(4)
        array = np.frombuffer(block, np.int32, 1)
        array[0] = 0
        return Memory(block.ptr, 4, block), array

    @_on_gpu
    def _launch(self, graph: Callable[[], GraphExec]) -> None:
        runtime.graphLaunch(graph().updated(), self.stream.ptr)


class _Allocation:
    def __init__(self, context: PrimaryContext, nbytes: int) -> None:
        self.address = runtime.malloc(nbytes)
        context.destroy_with(self, runtime.free, self.address)


def _new_block(context: PrimaryContext, index: int, nbytes: int) -> cupy.cuda.MemoryPointer:
    """Allocate for the pool. CuPy's allocator would free in whichever context is current, or create one on GPU 0."""
    allocation = _Allocation(context, nbytes)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(allocation.address, nbytes, allocation, index), 0)


@functools.lru_cache(1024)
def _rounded(nbytes: int) -> int:
    """Round up to a size class, so that other shapes can reuse the block: a power of two, or finer when large."""
    bits = max(nbytes - 1, 1).bit_length()
    step = 1 << (bits if nbytes <= _IDLE_BYTES else bits - 3)
    return max(-(-nbytes // step), 1) * step
