"""A model made ready to run on some providers, by any number of threads."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from lite_core.backend.tensor import Tensor, TensorArray, copy_to
from lite_core.backend.weights import WeightStore
from lite_core.compile.placement import Placer
from lite_core.graph import Graph
from lite_core.runtime.frame import Frame, Frames, Timings
from lite_core.runtime.plan import Plan
from lite_core.runtime.shortcut import Shortcut
from lite_core.sizes.algebra import clear_memos
from lite_core.sizes.evaluate import Bindings


def _release(graph: Graph) -> None:
    graph.release()
    clear_memos()


class Executable:
    def __init__(self, graph: Graph, placer: Placer, frames: Frames, weights: WeightStore) -> None:
        weakref.finalize(self, _release, graph).atexit = False
        placer.place(graph)
        self.graph = graph
        with weights.preparing(graph):
            self._plan = Plan(graph, placer.device_of)
        self._frames = frames
        self.shortcut = Shortcut.of(graph, self._plan.only_segment)
        devices = {placer.device_of(node) for inner in graph.walk() for node in inner.nodes}
        frames.take_turns |= not all(device.is_reentrant for device in devices)

    def run(self, inputs: Sequence[Any], sizes: Bindings, timings: Timings | None = None) -> list[Any]:
        """Results that share memory with nothing else."""

        def run_plan(frame: Frame) -> list[Any]:
            frame.sizes, frame.timings, frame.inputs = sizes, timings, inputs
            try:
                return self._unshared(self._plan.run(frame, inputs), inputs)
            finally:
                frame.timings, frame.inputs = None, ()

        return self._frames.call(run_plan)

    def _unshared(self, results: list[Any], inputs: Sequence[Any]) -> list[Any]:
        taken = {id(tensor.memory) for tensor in inputs if isinstance(tensor, Tensor)}
        for i, result in enumerate(results):
            if isinstance(result, Tensor):
                if id(result.memory) in taken or id(result.memory) in self._plan.kept_memories:
                    results[i] = copy_to(result, result.device)
                taken.add(id(result.memory))
            else:
                results[i] = TensorArray(result)
        return results
