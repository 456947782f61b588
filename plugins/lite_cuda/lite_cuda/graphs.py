"""Loading kernels and building graphs of them, through the driver's own API, which CuPy covers only in part."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_uint, c_void_p

from lite_cuda import tensor_maps
from lite_cuda.compiler import Compiler
from lite_cuda.device import Chip, GraphNode, KernelNode, PluginNode
from lite_cuda.discovery import driver, driver_version
from lite_cuda.kernel_queue import KernelQueue, LazyKernel
from lite_cuda.primary_context import PrimaryContext, call_driver, primary_context
from lite_cuda.source import Source
from lite_cuda.thread_pool import ThreadPool

_MOST_DYNAMIC_SHARED = 8
_PROGRAMMATIC_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])  # CUgraphEdgeData: wait for the kernel's trigger, not its end
_LAUNCH_SHAPE = struct.Struct("7q")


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


class _PluginParams:
    """The driver's parameters for a `PluginNode`, and the values that they were last filled with."""

    def __init__(self, node: PluginNode) -> None:
        self.node, self.handle = node, c_void_p()
        self._words = ctypes.create_string_buffer(len(node.values))
        start = ctypes.addressof(self._words)
        places = range(start + _LAUNCH_SHAPE.size, start + len(node.values), 8)
        self._pointers = (c_void_p * len(places))(*places)
        self.values = b""

    def filled(self, values: bytes) -> _KernelNodeParams:
        self._words.raw = values
        shape = _LAUNCH_SHAPE.unpack_from(values)
        return _KernelNodeParams(self.node.function.handle, *shape, ctypes.addressof(self._pointers))


def _add_edges(graph: c_void_p, handles: ctypes.Array[c_void_p], ends: Sequence[int], data: bytes | None) -> None:
    """Make each node at `ends` depend on the one before it."""
    if not ends:
        return
    sources, targets = ((c_void_p * len(ends))(*(handles[i - back] for i in ends)) for back in (1, 0))
    if driver_version() >= 12030:
        call_driver(
            "cuGraphAddDependencies_v2", graph, sources, targets, data and data * len(ends), c_size_t(len(ends))
        )
    else:
        call_driver("cuGraphAddDependencies", graph, sources, targets, c_size_t(len(ends)))


class GraphExec:
    """A chain of kernels. With `overlaps`, its edges allow programmatic dependent launch: see common.cuh."""

    def __init__(
        self, context: PrimaryContext, nodes: Sequence[GraphNode], functions: Sequence[_Function], *, overlaps: bool
    ) -> None:
        """`functions` has one for each `KernelNode`."""
        self._functions = functions
        self._plugins: list[_PluginParams] = []
        graph, executable = c_void_p(), c_void_p()
        call_driver("cuGraphCreate", byref(graph), 0)
        try:
            handles = self._add_nodes(graph, nodes)
            early = {i for i, node in enumerate(nodes) if overlaps and isinstance(node, KernelNode)}
            # One call for each kind of edge. Given both at once, driver 580 makes them all programmatic.
            _add_edges(graph, handles, [i for i in range(1, len(nodes)) if i in early], _PROGRAMMATIC_EDGE)
            _add_edges(graph, handles, [i for i in range(1, len(nodes)) if i not in early], None)
            call_driver("cuGraphInstantiateWithFlags", byref(executable), graph, ctypes.c_ulonglong(0))
        finally:
            if self._plugins:  # an update names its node by the handle in this graph
                context.destroy_with(self, driver().cuGraphDestroy, graph)
            else:
                driver().cuGraphDestroy(graph)
        context.destroy_with(self, driver().cuGraphExecDestroy, executable)
        self._executable = executable

    def updated(self) -> int | None:
        """The handle to launch, once other plugins' kernels have their current arguments."""
        for plugin in self._plugins:
            if (values := plugin.node.values) != plugin.values:
                plugin.values, params = b"", plugin.filled(values)  # in case an interrupt comes in between
                call_driver("cuGraphExecKernelNodeSetParams_v2", self._executable, plugin.handle, byref(params))
                plugin.values = values
        return self._executable.value

    def _add_nodes(self, graph: c_void_p, nodes: Sequence[GraphNode]) -> ctypes.Array[c_void_p]:
        handles, argument = (c_void_p * len(nodes))(), c_void_p()
        parameters = (c_void_p * 2)(ctypes.addressof(argument))
        params = _KernelNodeParams(grid_z=1, block_y=1, block_z=1, parameters=ctypes.addressof(parameters))
        functions = iter(self._functions)
        for i, node in enumerate(nodes):
            if isinstance(node, PluginNode):
                handles[i] = self._add_plugin_node(graph, node)
                continue
            params.function, params.grid_x, argument.value = next(functions).handle, node.blocks, node.arguments
            params.grid_y, params.block_x, params.shared_bytes = (
                node.rows,
                node.source.threads,
                node.source.shared_bytes,
            )
            if node.tensor_maps:
                maps = tensor_maps.encode(node.tensor_maps)
                parameters[1] = ctypes.cast(ctypes.c_char_p(maps), c_void_p)
            place = byref(handles, i * ctypes.sizeof(c_void_p))
            call_driver("cuGraphAddKernelNode_v2", place, graph, None, c_size_t(0), byref(params))
        return handles

    def _add_plugin_node(self, graph: c_void_p, node: PluginNode) -> c_void_p:
        plugin = _PluginParams(node)
        plugin.values = node.values
        params = plugin.filled(plugin.values)
        call_driver("cuGraphAddKernelNode_v2", byref(plugin.handle), graph, None, c_size_t(0), byref(params))
        self._plugins.append(plugin)
        return plugin.handle


class KernelLoader:
    """Compiles and loads one GPU's kernels on a pool of threads, and builds graphs of them."""

    def __init__(self, index: int, chip: Chip) -> None:
        self.compiler = Compiler(chip.capability)
        self._overlaps = chip.capability >= 90
        self._context = primary_context(index)
        self.kernels = KernelQueue(self._load, min(os.cpu_count() or 1, 32))
        self._builder = ThreadPool(1, "lite-graphs")

    def wait(self) -> None:
        """Wait until nothing is being compiled, loaded or built."""
        self.kernels.finish()
        self._builder.submit(lambda: None).result()

    def graph(self, nodes: Sequence[GraphNode]) -> GraphExec:
        return self._graph(nodes, self.kernels.at_once(self._kernels_of(nodes)))

    def graph_in_background(self, nodes: Sequence[GraphNode]) -> Callable[[], GraphExec]:
        """A function that returns the graph, which is built in the background unless it is needed sooner."""
        kernels = self._kernels_of(nodes)
        future = self._builder.submit(lambda: self._graph(nodes, list(map(self.kernels.in_turn, kernels))))

        @functools.cache
        def built() -> GraphExec:
            functions = self.kernels.at_once(kernels)
            return self._graph(nodes, functions) if future.cancel() or future.exception() else future.result()

        return built

    def _kernels_of(self, nodes: Sequence[GraphNode]) -> list[LazyKernel[_Function]]:
        return self.kernels.start(node.source for node in nodes if isinstance(node, KernelNode))

    def _graph(self, nodes: Sequence[GraphNode], functions: Sequence[_Function]) -> GraphExec:
        with self._context:
            return GraphExec(self._context, nodes, functions, overlaps=self._overlaps)

    def _load(self, source: Source) -> _Function:
        binary = self.compiler.binary(source)
        with self._context:
            return _Function(self._context, source, binary)


@functools.cache
def loader_for(index: int, chip: Chip) -> KernelLoader:
    return KernelLoader(index, chip)
