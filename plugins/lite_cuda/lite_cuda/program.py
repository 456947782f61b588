"""Recorded launches as CUDA graphs.

Kernels read their sizes and addresses from a table in device memory, and stride over their work whatever their
grid. So a new shape or a new buffer costs one small copy, and a graph serves all shapes of about the same size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from lite_core import InputError
from lite_core.backend import Program, View
from lite_core.graph import Node
from lite_core.sizes import Dim, Size
from lite_cuda.device import Call, CudaDevice, Memory
from lite_cuda.source import Slot, Source

_MOST_GRAPHS = 32
_SIZE_STEP = 1.5  # shapes within this factor of each other share a graph
_PROFILE_REPEATS = 10
_AFTER, _BESIDE = 0, 1  # `Turn` in common.cuh


@attrs.frozen(eq=False)
class Launch:
    node: Node
    sources: Sequence[Source]
    choice: Dim
    """Which of the sources runs."""
    blocks: Dim
    slots: Sequence[Slot]
    is_beside: bool
    """It need not wait for the launches since the last one that did."""


@attrs.frozen(eq=False)
class _Bound:
    values: list[int]
    table: np.ndarray
    """Its addresses still lack the start of their region."""
    graph_key: tuple[Any, ...]
    headroom: float
    """How much larger a shape with this key can be."""


def _open_sizes(dims: Sequence[Dim]) -> list[Size]:
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, Size)))


class CudaProgram(Program):
    def __init__(
        self, device: CudaDevice, launches: Sequence[Launch], faults: Sequence[str], flag: np.ndarray | None
    ) -> None:
        self.launches = launches
        self._device = device
        self._faults = faults
        self._flag = flag
        self._constants: list[Memory] = []
        self._starts: list[int] = []
        entries = self._table_entries()
        numbers = [number for number, _ in entries]
        choices, blocks = (_open_sizes([getattr(x, name) for x in launches]) for name in ("choice", "blocks"))
        self.sizes = _open_sizes([*choices, *blocks, *numbers])
        self._index = {size: i for i, size in enumerate(self.sizes)}
        self._choices = slice(len(choices))
        self._blocks = slice(len(choices), len(_open_sizes([*choices, *blocks])))

        self._template = np.array([0 if isinstance(number, Size) else number for number in numbers], np.int64)
        opened = [(i, self._index[number]) for i, number in enumerate(numbers) if isinstance(number, Size)]
        self._open_slots, self._open_values = np.array(opened, np.intp).reshape(-1, 2).T.copy()
        # Region -1 starts at zero.
        self._regions = np.array([-1 if region is None else region for _, region in entries], np.intp)
        self._table = device.allocate(self._template.nbytes)
        self._in_table: tuple[_Bound | None, list[int]] = None, []
        self._graphs: dict[Any, Callable[[], None]] = {}
        self._graph: Callable[[], None] = lambda: None
        self._kernels: Any = None

    def bind(self, values: list[int]) -> _Bound:
        table = self._template.copy()
        table[self._open_slots] = np.array(values, np.int64)[self._open_values]
        work = max(sum(values[self._blocks]), 1)
        level = math.ceil(math.log(work, _SIZE_STEP))
        return _Bound(values, table, (level, *values[self._choices]), _SIZE_STEP**level / work)

    def replay(self, bound: _Bound, memories: list[Memory]) -> None:
        if not self.launches:
            return
        addresses = [memory.address for memory in memories]
        if bound is not self._in_table[0] or addresses != self._in_table[1]:
            self._in_table = None, []  # in case either step fails
            self._graph = self._graph_for(bound)
            self._device.write(self._table, self._addressed(bound, addresses))
            self._in_table = bound, addresses
        self._graph()
        self._settle(memories)

    def profile(self, bound: _Bound, memories: list[Memory]) -> list[tuple[Node, float]]:
        """A launch reads nothing that it writes, so each can be timed over several runs in a row."""
        self.replay(bound, memories)
        table = self._addressed(bound, [memory.address for memory in memories])
        table[self._starts] = _AFTER
        self._in_table = None, []
        self._device.write(self._table, table)
        timings = []
        for launch, call in zip(self.launches, self._calls(bound)):
            graph = self._device.graph([call] * _PROFILE_REPEATS)
            graph()
            timings.append((launch.node, self._device.seconds(graph) / _PROFILE_REPEATS))
        return timings

    def _table_entries(self) -> list[tuple[Dim, int | None]]:
        """Each slot as a number, and the region whose start is added to it."""
        entries: list[tuple[Dim, int | None]] = []
        for launch in self.launches:
            self._starts.append(len(entries))
            entries.append((_BESIDE if launch.is_beside else _AFTER, None))
            for slot in launch.slots:
                if not isinstance(slot, View):
                    entries.append((slot, None))
                elif slot.region is not None:
                    entries.append((slot.offset, slot.region))
                else:
                    self._constants.append(slot.memory)
                    entries.append((slot.memory.address + slot.offset, None))
        return entries

    def _addressed(self, bound: _Bound, addresses: list[int]) -> np.ndarray:
        return bound.table + np.array([*addresses, 0], np.int64)[self._regions]

    def _settle(self, memories: list[Memory]) -> None:
        if self._flag is not None:
            try:
                self._device.synchronize()
            finally:
                code, self._flag[0] = self._flag[0], 0
            if code:
                raise InputError(self._faults[code - 1])
            return
        for memory in memories:
            if memory.is_shared:
                self._device.release_shared()
                return

    def _graph_for(self, bound: _Bound) -> Callable[[], None]:
        graph = self._graphs.pop(bound.graph_key, None) or self._device.graph(self._calls(bound))
        if len(self._graphs) >= _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        self._graphs[bound.graph_key] = graph
        return graph

    def _calls(self, bound: _Bound) -> list[Call]:
        def value(size: Dim) -> int:
            return bound.values[self._index[size]] if isinstance(size, Size) else size

        calls = []
        for launch, start in zip(self.launches, self._starts):
            blocks = max(value(launch.blocks), 1)
            if isinstance(launch.blocks, Size):
                # Spare blocks cost little, and a small grid grows in coarse steps.
                blocks = math.ceil(blocks * bound.headroom * 1.05) + min(blocks, 16)
            calls.append(Call(launch.sources[value(launch.choice)], blocks, self._table.address + 8 * start))
        if self._kernels is None:
            # This shape's kernels come first. The others follow in the background, so no later shape compiles.
            others = (source for launch in self.launches for source in launch.sources)
            self._kernels = self._device.prepare([*(call.source for call in calls), *others])
        return calls
