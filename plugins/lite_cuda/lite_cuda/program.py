"""Recorded launches as CUDA graphs.

Kernels read their sizes and addresses from a table in device memory, and stride over their work whatever their
grid. So a new shape or a new buffer costs one small copy, and a graph serves all shapes of about the same size.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from lite_core import InputError
from lite_core.backend import Program, View
from lite_core.graph import Node
from lite_core.sizes import Dim, Size
from lite_cuda.arguments import Slot
from lite_cuda.device import Call, CudaDevice, Memory
from lite_cuda.source import Source

_MOST_GRAPHS = 32
_REACH = 2  # a graph serves shapes with up to this many times more or less work than its first
_BLOCKS_AT_ONCE = 4  # on a multiprocessor, about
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
    choices: list[int]
    work: int
    """The blocks that it needs, where their number is open."""


def _open_sizes(dims: Sequence[Dim]) -> list[Size]:
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, Size)))


def _as_slots(numbers: list[int]) -> np.ndarray:
    try:
        return np.frombuffer(struct.pack(f"{len(numbers)}q", *numbers), np.int64)  # several times np.array's speed
    except struct.error:  # the stride of an axis of one element may be anything
        return np.array([number % 2**64 for number in numbers], np.uint64).view(np.int64)


def _with_spares(blocks: int, multiprocessors: int) -> int:
    """For the larger shapes that a graph will serve. A grid that fills the GPU needs none.

    One that gives no multiprocessor two blocks is kept so, or busy blocks would share while idle ones have their own.
    """
    room = multiprocessors * (1 if blocks <= multiprocessors else _BLOCKS_AT_ONCE)
    return max(blocks, min(_REACH * blocks, room))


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

        self._template = _as_slots([0 if isinstance(number, Size) else number for number in numbers])
        opened = [(i, self._index[number]) for i, number in enumerate(numbers) if isinstance(number, Size)]
        self._open_slots, self._open_values = np.array(opened, np.intp).reshape(-1, 2).T.copy()
        # Region -1 starts at zero.
        self._regions = np.array([-1 if region is None else region for _, region in entries], np.intp)
        self._table = device.allocate(self._template.nbytes)
        self._in_table: tuple[_Bound | None, list[int]] = None, []
        self._graphs: list[tuple[_Bound, Callable[[], None]]] = []  # the latest first
        self._graph: Callable[[], None] = lambda: None
        self._kernels: Any = None

    def bind(self, values: list[int]) -> _Bound:
        table = self._template.copy()
        table[self._open_slots] = _as_slots(values)[self._open_values]
        return _Bound(values, table, values[self._choices], sum(values[self._blocks]))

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
        """Each launch is timed over several runs in a row. That may spoil the results, so a replay follows."""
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
        self.replay(bound, memories)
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
        for i, (first, graph) in enumerate(self._graphs):
            if first.choices == bound.choices and first.work / _REACH <= bound.work <= first.work * _REACH:
                self._graphs.insert(0, self._graphs.pop(i))
                return graph
        graph = self._device.graph(self._calls(bound))
        self._graphs = [(bound, graph), *self._graphs[: _MOST_GRAPHS - 1]]
        return graph

    def _calls(self, bound: _Bound) -> list[Call]:
        def value(size: Dim) -> int:
            return bound.values[self._index[size]] if isinstance(size, Size) else size

        calls = []
        for launch, start in zip(self.launches, self._starts):
            blocks = max(value(launch.blocks), 1)
            if isinstance(launch.blocks, Size):
                blocks = _with_spares(blocks, self._device.chip.multiprocessors)
            calls.append(Call(launch.sources[value(launch.choice)], blocks, self._table.address + 8 * start))
        if self._kernels is None:
            # This shape's kernels come first. The others follow in the background, so no later shape compiles.
            others = (source for launch in self.launches for source in launch.sources)
            self._kernels = self._device.prepare([*(call.source for call in calls), *others])
        return calls
