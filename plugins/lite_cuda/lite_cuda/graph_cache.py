"""The cache of a program's CUDA graphs.

Every kernel uses a grid-stride loop and reads its sizes from the argument table, so it is correct for any grid. One
graph can therefore serve all the shapes that choose the same kernels and have a similar amount of work.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import attrs

from lite_core import LimitError
from lite_core.sizes import Dim, Size
from lite_core.toolkit.gpu import LateSizes
from lite_cuda.device import CudaDevice, GraphNode, KernelNode, PluginNode, TensorMap
from lite_cuda.source import Source

_MOST_GRAPHS = 32
_MOST_EXACT_GRAPHS = 8
_WORK_RATIO = 2  # a graph serves shapes with between half and twice the work of the one it was built for
_SAMPLES = 4
_BLOCKS_AT_ONCE = 4  # about how many blocks a multiprocessor runs at once
_THREADS_AT_ONCE = 1024
_MOST_BLOCKS = 1 << 20
_LAUNCHES_WORTH_PREBUILDING = 16
_PREBUILT_SCALES = [2 ** (sign * step / 2) for step in (1, 2, 3, 4) for sign in (1, -1)]
_LIKELY_SCALES = 2, 1 / 2, 4, 1 / 4, 8, 16, 32

GraphLaunch = Callable[[], None]


@attrs.frozen(eq=False)
class KernelChoice:
    """A compiled variant of a launch. The first whose `when` is not zero runs, if there is one."""

    source: Source
    when: Dim
    blocks: Dim
    work: Dim
    """The blocks of the launch's last variant, which grow with its work even if these do not."""
    tensor_maps: tuple[TensorMap, ...] = ()
    rows: int = 1


class GraphKey(NamedTuple):
    """What the cache needs to know of a shape to find its graph."""

    conditions: list[int]
    work: int
    """An estimate: the total number of blocks of a few sample launches."""
    symbols: tuple[int, ...]


def open_sizes(dims: Iterable[Dim]) -> list[Size]:
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, Size)))


class GraphCache:
    def __init__(
        self, device: CudaDevice, steps: Sequence[Sequence[KernelChoice] | PluginNode], arguments: Sequence[int]
    ) -> None:
        """`steps` has the choices of each launch of Lite's own, and `arguments` the address of its `Args`."""
        self._device = device
        self._launches = list(zip(steps, arguments))
        self._choices = launches = [choices for choices in steps if not isinstance(choices, PluginNode)]
        of_plugins = (step.when for step in steps if isinstance(step, PluginNode))
        conditions = open_sizes([*(choice.when for choices in launches for choice in choices), *of_plugins])
        grids = open_sizes(choices[0].work for choices in launches)
        samples = grids[:: len(grids) // _SAMPLES + 1]
        self._conditions, self._samples = slice(len(conditions)), slice(len(conditions), len(conditions) + len(samples))
        self._late = [*conditions, *samples, *open_sizes(choice.blocks for choices in launches for choice in choices)]
        self._evaluator = LateSizes(self._late)
        self.sizes = [*conditions, *samples, *self._evaluator.symbols]
        """The sizes whose values `key` takes."""
        self._graphs: list[tuple[GraphKey, GraphLaunch]] = []  # the most recently used first
        self._exact: dict[tuple[int, ...], GraphLaunch] = {}
        self._kernels: object = None  # keeps them loaded

    def key(self, values: list[int]) -> GraphKey:
        symbols = values[self._samples.stop : len(self.sizes)]
        return GraphKey(values[self._conditions], sum(values[self._samples]), tuple(symbols))

    def graph_for(self, key: GraphKey) -> GraphLaunch:
        if graph := self._exact.get(key.symbols):
            return graph
        if (i := self._find(key)) is not None:
            self._graphs.insert(0, self._graphs.pop(i))
            return self._graphs[0][1]
        graph, is_first = self._device.graph(self.nodes(key, spares=True)), not self._graphs
        self._graphs = [(key, graph), *self._graphs[: _MOST_GRAPHS - 1]]
        if is_first and len(self._launches) >= _LAUNCHES_WORTH_PREBUILDING:
            self._prebuild(key)
        return graph

    def add_exact_graph(self, key: GraphKey) -> None:
        """Give a frequent shape a graph of its own, whose grids have no spare blocks."""
        if key.symbols and key.symbols not in self._exact:
            kept = list(self._exact.items())[1 - _MOST_EXACT_GRAPHS :]
            self._exact = dict([*kept, (key.symbols, self._device.graph(self.nodes(key)))])

    def nodes(self, key: GraphKey, *, spares: bool = False) -> list[GraphNode]:
        return [node for node in self.nodes_by_launch(key, spares=spares) if node is not None]

    def nodes_by_launch(self, key: GraphKey, *, spares: bool = False) -> list[GraphNode | None]:
        """None for a launch that this shape leaves out."""
        if self._kernels is None:
            self._load_kernels(key)
        return self._nodes(key, spares=spares)

    def _nodes(self, key: GraphKey, *, spares: bool = False) -> list[GraphNode | None]:
        known = dict(zip(self._late, self._evaluator.values(key.symbols)))

        def value(size: Dim) -> int:
            return known[size] if isinstance(size, Size) else size

        nodes: list[GraphNode | None] = []
        for choices, arguments in self._launches:
            if isinstance(choices, PluginNode):
                nodes.append(choices if value(choices.when) else None)
                continue
            if (choice := next((choice for choice in choices if value(choice.when)), None)) is None:
                nodes.append(None)
                continue
            blocks = min(max(value(choice.blocks), 1), _MOST_BLOCKS)
            if spares and isinstance(choice.blocks, Size):
                blocks = _with_spares(blocks, self._device.chip.multiprocessors)
            nodes.append(KernelNode(choice.source, blocks, arguments, choice.tensor_maps, choice.rows))
        return nodes

    def _load_kernels(self, first: GraphKey) -> None:
        """The first shape's kernels are compiled first. The others follow, so that no later shape has to wait.

        Those of nearer sizes go first, and of those the slowest to compile, since they would be waited for longest.
        """
        graphs = [self._nodes(first)]
        with contextlib.suppress(LimitError):  # a larger input's sizes may be out of range
            graphs.extend(self._nodes(self._scaled(first, scale)) for scale in _LIKELY_SCALES if first.conditions)
        groups = [[node.source for node in nodes if isinstance(node, KernelNode)] for nodes in graphs]
        groups.append([choice.source for choices in self._choices for choice in choices])
        ordered = (
            sorted(dict.fromkeys(group), key=lambda source: (-source.effort, -len(source.text))) for group in groups
        )
        self._kernels = self._device.load_kernels(list(dict.fromkeys(itertools.chain(*ordered))))

    def _scaled(self, key: GraphKey, scale: float) -> GraphKey:
        """That of inputs whose longest axes are so many times as long."""
        longest = max(key.symbols, default=0)
        symbols = [round(size * scale) if size == longest else size for size in key.symbols]
        return self.key(self._evaluator.values(symbols)[: self._samples.stop] + symbols)

    def _find(self, key: GraphKey) -> int | None:
        for i, (first, _) in enumerate(self._graphs):
            if first.conditions == key.conditions and first.work / _WORK_RATIO <= key.work <= first.work * _WORK_RATIO:
                return i
        return None

    def _prebuild(self, first: GraphKey) -> None:
        """Build graphs for smaller and larger inputs in the background, since each takes as long as several runs."""
        for scale in _PREBUILT_SCALES:
            key = self._scaled(first, scale)
            if self._find(key) is None:
                self._graphs.append((key, self._device.graph_in_background(self.nodes(key, spares=True))))


def grid_for_any_count(blocks: Dim, threads: int, multiprocessors: int) -> int:
    """A grid that fills the GPU, unless the launch can never use so many blocks.

    Counts vary independently of each other, so no one measure of work says whether a graph's grids suit them.
    """
    full = multiprocessors * max(_BLOCKS_AT_ONCE, _THREADS_AT_ONCE // threads)
    return int(min(blocks.high, full)) if isinstance(blocks, Size) else blocks


def _with_spares(blocks: int, multiprocessors: int) -> int:
    """A grid with spare blocks, for the larger shapes that its graph will also serve.

    A grid that has at most one block for each multiprocessor does not grow beyond that.
    """
    capacity = multiprocessors * (1 if blocks <= multiprocessors else _BLOCKS_AT_ONCE)
    return max(blocks, min(_WORK_RATIO * blocks, capacity))
