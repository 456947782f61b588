"""Loading kernels and building graphs of them, through the driver's own API, which CuPy covers only in part."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from ctypes import byref, c_size_t, c_uint, c_void_p

from lite_cuda import tensor_maps
from lite_cuda.compiler import Compiler
from lite_cuda.device import Chip, KernelNode
from lite_cuda.discovery import driver, driver_version
from lite_cuda.primary_context import PrimaryContext, call_driver, primary_context
from lite_cuda.source import Source
from lite_cuda.thread_pool import ThreadPool

_MOST_DYNAMIC_SHARED = 8
_PROGRAMMATIC_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])  # CUgraphEdgeData: wait for the kernel's trigger, not its end
_KEPT_KERNELS = 512


class _KernelNodeParams(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        *((name, c_uint) for name in ("grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "shared_bytes")),
        *((name, c_void_p) for name in ("parameters", "extra", "kernel", "context")),
    )


class _Function:
    def __init__(self, context: PrimaryContext, source: Source, binary: bytes) -> None:
        module, self.handle = c_void_p(), c_void_p()
        call_driver("cuModuleLoadData", byref(module), binary)
        context.destroy_with(self, driver().cuModuleUnload, module)
        call_driver("cuModuleGetFunction", byref(self.handle), module, source.name.encode())
        call_driver("cuFuncSetAttribute", self.handle, _MOST_DYNAMIC_SHARED, source.shared_bytes)


class GraphExec:
    """A chain of kernels. With `overlaps`, its edges allow programmatic dependent launch: see common.cuh."""

    def __init__(
        self, context: PrimaryContext, nodes: Sequence[KernelNode], functions: Sequence[_Function], *, overlaps: bool
    ) -> None:
        self._functions = functions
        graph, executable = c_void_p(), c_void_p()
        call_driver("cuGraphCreate", byref(graph), 0)
        try:
            handles, edges = self._add_nodes(graph, nodes), len(nodes) - 1
            ends = (graph, handles, byref(handles, ctypes.sizeof(c_void_p)))
            if edges and driver_version() >= 12030:
                call_driver(
                    "cuGraphAddDependencies_v2",
                    *ends,
                    _PROGRAMMATIC_EDGE * edges if overlaps else None,
                    c_size_t(edges),
                )
            elif edges:
                call_driver("cuGraphAddDependencies", *ends, c_size_t(edges))
            call_driver("cuGraphInstantiateWithFlags", byref(executable), graph, ctypes.c_ulonglong(0))
        finally:
            driver().cuGraphDestroy(graph)
        context.destroy_with(self, driver().cuGraphExecDestroy, executable)
        self.handle = executable.value

    def _add_nodes(self, graph: c_void_p, nodes: Sequence[KernelNode]) -> ctypes.Array[c_void_p]:
        handles, argument = (c_void_p * len(nodes))(), c_void_p()
        parameters = (c_void_p * 2)(ctypes.addressof(argument))
        params = _KernelNodeParams(grid_y=1, grid_z=1, block_y=1, block_z=1, parameters=ctypes.addressof(parameters))
        for i, (node, function) in enumerate(zip(nodes, self._functions)):
            params.function, params.grid_x, argument.value = function.handle, node.blocks, node.arguments
            params.block_x, params.shared_bytes = node.source.threads, node.source.shared_bytes
            if node.tensor_maps:
                maps = tensor_maps.encode(node.tensor_maps)
                parameters[1] = ctypes.cast(ctypes.c_char_p(maps), c_void_p)
            place = byref(handles, i * ctypes.sizeof(c_void_p))
            call_driver("cuGraphAddKernelNode_v2", place, graph, None, c_size_t(0), byref(params))
        return handles


class KernelLoader:
    """Compiles and loads one GPU's kernels on a pool of threads, and builds graphs of them."""

    def __init__(self, index: int, chip: Chip) -> None:
        self.compiler = Compiler(chip.capability)
        self._overlaps = chip.capability >= 90
        self._context = primary_context(index)
        self._loaded: weakref.WeakValueDictionary[Source, Future[_Function]] = weakref.WeakValueDictionary()
        self._recent: deque[Future[_Function]] = deque(maxlen=_KEPT_KERNELS)
        self._lock = threading.Lock()
        self._pool = ThreadPool(min(os.cpu_count() or 1, 32), "lite-nvrtc")
        self._builder = ThreadPool(1, "lite-graphs")

    def load_kernels(self, sources: Sequence[Source]) -> list[Future[_Function]]:
        futures = []
        with self._lock:
            for source in sources:
                future = self._loaded.get(source)
                if future is None or (future.done() and future.exception()):
                    future = self._loaded[source] = self._pool.submit(self._load, source)
                    self._recent.append(future)
                futures.append(future)
        return futures

    def wait(self) -> None:
        """Wait until nothing is being compiled, loaded or built."""
        with self._lock:
            futures = list(self._loaded.values())
        wait(futures)
        self._builder.submit(lambda: None).result()

    def graph(self, nodes: Sequence[KernelNode]) -> GraphExec:
        functions = [future.result() for future in self.load_kernels([node.source for node in nodes])]
        with self._context:
            return GraphExec(self._context, nodes, functions, overlaps=self._overlaps)

    def graph_in_background(self, nodes: Sequence[KernelNode]) -> Callable[[], GraphExec]:
        """A function that returns the graph, which is built in the background unless it is needed sooner."""
        future = self._builder.submit(self.graph, nodes)

        @functools.cache
        def built() -> GraphExec:
            return self.graph(nodes) if future.cancel() or future.exception() else future.result()

        return built

    def _load(self, source: Source) -> _Function:
        binary = self.compiler.binary(source)
        with self._context:
            return _Function(self._context, source, binary)


@functools.cache
def loader_for(index: int, chip: Chip) -> KernelLoader:
    return KernelLoader(index, chip)
