"""A model made ready to run on some sites, by any number of threads."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from lite_core.errors import LimitError
from lite_core.graph import Graph
from lite_core.runtime.frame import Frame, Timings
from lite_core.runtime.lock import ForkSafeLock
from lite_core.runtime.placement import Placer
from lite_core.runtime.plan import Plan
from lite_core.runtime.shortcut import Shortcut
from lite_core.sizes.algebra import forget_results
from lite_core.sizes.evaluate import Bindings
from lite_core.tensor import Tensor, copy_to

_MOST_IDLE_FRAMES = 8


def _release(graph: Graph) -> None:
    graph.release()
    forget_results()


class Executable:
    def __init__(self, graph: Graph, placer: Placer) -> None:
        weakref.finalize(self, _release, graph).atexit = False
        placer.place(graph)
        self.graph = graph
        self._plan = Plan(graph, placer.device_of)
        self._idle: list[Frame] = []
        self.shortcut = Shortcut.of(graph, self._plan.only_segment)
        devices = {placer.device_of(node) for inner in graph.walk() for node in inner.nodes}
        self._lock = None if all(device.is_reentrant for device in devices) else ForkSafeLock()

    def run(self, inputs: Sequence[Any], sizes: Bindings, timings: Timings | None = None) -> list[Any]:
        """Results that share memory with nothing else."""

        def run_plan(frame: Frame) -> list[Any]:
            frame.sizes, frame.timings = sizes, timings
            try:
                return self._unshared(self._plan.run(frame, inputs), inputs)
            finally:
                frame.timings = None

        return self.in_frame(run_plan)

    def in_frame(self, work: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
        """Call `work` with a frame that no other thread has, in its turn if some device takes one call at a time."""
        if self._lock is None:
            return self._in_idle_frame(work, arguments)
        with self._lock:
            return self._in_idle_frame(work, arguments)

    def _in_idle_frame(self, work: Callable[..., list[Any]], arguments: tuple[Any, ...]) -> list[Any]:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame()
        try:
            return work(frame, *arguments)
        except MemoryError:
            raise LimitError("out of memory while running the model") from None
        finally:
            if len(self._idle) < _MOST_IDLE_FRAMES:
                self._idle.append(frame)

    def _unshared(self, results: list[Any], inputs: Sequence[Any]) -> list[Any]:
        taken = {id(tensor.memory) for tensor in inputs if isinstance(tensor, Tensor)}
        for i, result in enumerate(results):
            if isinstance(result, Tensor):
                if id(result.memory) in taken or id(result.memory) in self._plan.kept_memories:
                    results[i] = copy_to(result, result.device)
                taken.add(id(result.memory))
        return results
