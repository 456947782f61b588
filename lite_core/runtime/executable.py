"""A graph that is placed and planned, and that any number of threads may run."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from lite_core.backend.tensor import Tensor, TensorArray, copy_to
from lite_core.backend.weights import WeightStore
from lite_core.compile.placement import Placer
from lite_core.errors import LimitError
from lite_core.graph import Graph
from lite_core.runtime.frame import Frames, Slots, Timings
from lite_core.runtime.outputs import Buffers, copy_into, fits
from lite_core.runtime.scheduling import Scheduler
from lite_core.runtime.segment import Segment
from lite_core.sizes.algebra import clear_memos
from lite_core.sizes.evaluate import Bindings

_WORTH_A_COLLECTION = 1 << 20

Meanwhile = Callable[[list[Any]], None]
"""Work for the host while a GPU runs a call's last step. It gets the results, and may replace them."""


def _bytes_in_regions(model_graph: Graph) -> int:
    regions = (node for graph in model_graph.walk() for node in graph.nodes if node.op == "region")
    return sum(value.type.nbytes for node in regions for value in node.inputs if value.is_constant)


def _release(graph: Graph) -> None:
    graph.release()
    clear_memos()


class Executable:
    def __init__(self, graph: Graph, placer: Placer, frames: Frames, weights: WeightStore, states: int = 0) -> None:
        """The last `states` inputs and outputs are a session's state. No caller sees them, so they may share memory."""
        self._states = states
        weakref.finalize(self, _release, graph).atexit = False
        placer.place(graph)
        self.graph = graph
        scheduler = Scheduler(placer.device_of)
        has_heavy_regions = _bytes_in_regions(graph) >= _WORTH_A_COLLECTION
        with weights.preparing(graph):
            self.plan = scheduler.plan(graph)
        if has_heavy_regions:
            gc.collect()  # a graph has cycles, and only the collector can tell whether its kernel has kept it
        self._frames = frames
        self._constant_memories = scheduler.constant_memories
        self._origins = [scheduler.origins[value] for value in graph.outputs]
        owners = {self.plan.owners.get(value) for value in graph.outputs}
        self._may_share = None in owners or len(owners) < len(graph.outputs)
        devices = {placer.device_of(node) for inner in graph.walk() for node in inner.nodes}
        self._segments = [step for step in self.plan.steps if isinstance(step, Segment)]
        frames.take_turns |= not all(device.is_reentrant for device in devices)

    def check(self, sizes: Bindings) -> None:
        """Check what depends only on the inputs' shapes. Call this before `run`, once for each shape."""
        if self.plan.input_check:
            self.plan.input_check.check(sizes)

    def bind_ahead(self, sizes: Bindings) -> None:
        for segment in self._segments:
            segment.bind_ahead(sizes)

    def run(
        self,
        inputs: Sequence[Tensor | TensorArray],
        sizes: Bindings,
        buffers: Buffers,
        timings: Timings | None = None,
        meanwhile: Meanwhile | None = None,
    ) -> list[Any]:
        """The results, which share memory with nothing else. `sizes` gains the sizes that depend on data.

        A result is left in the buffer for its position if it fits. Buffers may overlap no input, nor each other.
        """
        slots = self.plan.constants.copy()
        slots.update(zip(self.plan.inputs, inputs))
        for position, buffer in buffers.items():
            for value, device in self._origins[position]:
                is_there = buffer.device is device or (buffer.device.in_host_memory and device.in_host_memory)
                if is_there and buffer.dtype == value.dtype:
                    slots[value] = Tensor(buffer.shape, buffer.dtype, device, buffer.memory)
        if not self._frames.take_turns:
            return self._run_in_frame(slots, inputs, sizes, buffers, timings, meanwhile)
        return self._frames.lock.call(self._run_in_frame, slots, inputs, sizes, buffers, timings, meanwhile)

    def _run_in_frame(
        self,
        slots: Slots,
        inputs: Sequence[Tensor | TensorArray],
        sizes: Bindings,
        buffers: Buffers,
        timings: Timings | None,
        meanwhile: Meanwhile | None,
    ) -> list[Any]:
        frame = self._frames.take()
        frame.inputs, frame.sizes, frame.timings = inputs, sizes, timings
        try:
            self.plan.run(frame, slots)
            results = [slots[value] for value in self.plan.outputs]
            if buffers or self._may_share:
                results = self._unshared(results, inputs, buffers)
            if meanwhile and frame.unsettled:
                meanwhile(results)
            return results
        except MemoryError:
            raise LimitError("out of memory while running the model") from None
        finally:
            self._frames.give_back(frame)

    def _unshared(self, results: list[Any], inputs: Sequence[object], buffers: Buffers) -> list[Any]:
        taken = {id(tensor.memory) for tensor in (*inputs, *buffers.values()) if isinstance(tensor, Tensor)}
        for i, result in enumerate(results[: len(results) - self._states]):
            if not isinstance(result, Tensor):
                results[i] = TensorArray(result)
            elif (buffer := buffers.get(i)) and fits(result, buffer):
                if result.memory is not buffer.memory:
                    copy_into(buffer, result)
                results[i] = Tensor(buffer.shape, buffer.dtype, buffer.device, buffer.memory)
            else:
                if id(result.memory) in taken or id(result.memory) in self._constant_memories:
                    results[i] = copy_to(result, result.device)
                taken.add(id(result.memory))
        if self._states:
            seen = {id(getattr(x, "memory", None)) for x in (*inputs[: -self._states], *results[: -self._states])}
            results[-self._states :] = [
                copy_to(x, x.device) if id(x.memory) in seen else x for x in results[-self._states :]
            ]
        return results
