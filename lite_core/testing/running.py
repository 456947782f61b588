"""Running a graph that a trial has built, on a target or in plain NumPy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lite_core import plugins
from lite_core.backend import Kernel
from lite_core.backend.device import HOST, Device
from lite_core.backend.tensor import as_numpy, copy_to, wrap
from lite_core.backend.weights import WeightStore
from lite_core.compile.placement import Placer
from lite_core.compile.providers import Provider
from lite_core.graph import Graph, Node
from lite_core.graph.rewrite import clone
from lite_core.runtime.executable import Executable
from lite_core.runtime.frame import Frames
from lite_core.sizes import Size


class Runner:
    """Places and plans a graph once, as a predictor does. Its calls share recordings and arenas."""

    def __init__(self, graph: Graph, placer: Placer, device: Device) -> None:
        self.executable, self._device = Executable(graph, placer, Frames(), WeightStore({})), device

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The inputs are copied to memory that the device allocates, so that they get guards too."""
        axes = (axis for value, x in zip(self.executable.graph.inputs, inputs) for axis in zip(value.shape, x.shape))
        sizes = {size: n for size, n in axes if isinstance(size, Size)}
        self.executable.check(sizes)
        tensors = [copy_to(wrap(as_numpy(x)), self._device) for x in inputs]
        return [result.numpy() for result in self.executable.run(tensors, sizes, {})]


class _PlainHost(Provider):
    """`host` without what other plugins add to it."""

    def candidates(self, node: Node) -> list[type[Kernel]]:
        return list(filter(self.is_own, super().candidates(node)))

    def passes(self) -> list[plugins.PluginPass]:
        return []


def in_numpy(graph: Graph) -> Runner:
    """Each node is computed by its op's reference."""
    return Runner(clone(graph), Placer([_PlainHost(plugins.installed().targets["host"], HOST)], strict=True), HOST)
