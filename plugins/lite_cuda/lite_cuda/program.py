"""Replaying recorded launches as CUDA graphs.

Kernels read their sizes and addresses from an argument table in device memory, so a new shape or a new buffer costs one
small copy, and no change to the graph.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from lite_core.backend import Program, View
from lite_core.graph import Node
from lite_core.sizes import Dim, Size, select
from lite_core.toolkit.native import reported_fault
from lite_cuda.arguments import Derived, ImageMapOf, Slot
from lite_cuda.computed_slots import DerivedSlots, ImageMaps
from lite_cuda.device import CudaDevice, Memory, PluginNode
from lite_cuda.graph_cache import GraphCache, GraphKey, GraphLaunch, KernelChoice, open_sizes

_CALLS_BEFORE_EXACT_GRAPH = 200  # by then spare blocks have cost about as much as a new graph
_PROFILE_REPEATS = 10
_NO_REGION = 1 << 30
_SERIAL, _CONCURRENT, _SKIPPED = range(3)  # `DependentLaunch` in common.cuh


class Row(NamedTuple):
    """What one row of a launch's grid does. A launch has several if independent ones were batched."""

    node: Node
    slots: Sequence[Slot]
    condition: Dim
    """0 for the shapes at which the kernel ends at once."""


@attrs.frozen(eq=False)
class Launch:
    choices: Sequence[KernelChoice] | PluginNode
    rows: Sequence[Row]
    is_concurrent: Dim
    """1 if it may run at the same time as the launches before it. See `DependentLaunch` in common.cuh."""


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class _Bound:
    table: np.ndarray
    """The argument table for one shape. Each address is still an offset from the start of its region."""
    key: GraphKey
    replays: int = 0


def _as_slots(numbers: list[int]) -> np.ndarray:
    try:
        return np.frombuffer(struct.pack(f"{len(numbers)}q", *numbers), np.int64)  # several times np.array's speed
    except struct.error:  # the stride of an axis of one element may be anything
        return np.array([number % 2**64 for number in numbers], np.uint64).view(np.int64)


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
        self._order_slots: list[int] = []
        slots = self._table_slots()
        self._derived, self._image_maps = DerivedSlots(slots), ImageMaps(device, slots)
        entries = list(map(self._entry, [*slots, *self._image_maps.slots]))
        numbers = [number for number, _ in entries]
        self._template = _as_slots([0 if isinstance(number, Size) else number for number in numbers]).copy()
        self._table = device.allocate(self._template.nbytes)
        self._outgoing = self._template.copy()
        self._send_table = device.sender(self._table, self._outgoing)
        self._image_maps.link(self._template, self._table.address)
        arguments = [self._table.address + self._template.itemsize * start for start in self._starts]
        self._graph_cache = GraphCache(device, [launch.choices for launch in launches], arguments)
        self._plugin_slots = [
            (launch.choices, slice(start + 1, start + 1 + len(launch.rows[0].slots)))
            for launch, start in zip(launches, self._starts)
            if isinstance(launch.choices, PluginNode)
        ]

        self.sizes = [*self._graph_cache.sizes, *open_sizes(numbers)]
        index = {size: i for i, size in enumerate(self.sizes)}
        opened = [(i, index[number]) for i, number in enumerate(numbers) if isinstance(number, Size)]
        self._open_slots, self._open_values = np.array(opened, np.intp).reshape(-1, 2).T.copy()
        # A slot that is no address gets a region past the last, for which `_addressed` adds zero.
        self._regions = np.array([_NO_REGION if region is None else region for _, region in entries], np.intp)
        self._in_table: tuple[_Bound | None, list[int]] = None, []
        self._graph: GraphLaunch = lambda: None

    def bind(self, values: list[int]) -> _Bound:
        table = self._template.copy()
        table[self._open_slots] = _as_slots(values)[self._open_values]
        self._derived.fill(table)
        return _Bound(table, self._graph_cache.key(values))

    def replay(self, bound: _Bound, memories: list[Memory]) -> None:
        self.enqueue(bound, memories)
        self.settle(memories)

    def enqueue(self, bound: _Bound, memories: list[Memory]) -> None:
        if not self.launches:
            return
        bound.replays += 1
        if bound.replays == _CALLS_BEFORE_EXACT_GRAPH:
            self._in_table = None, []
            self._graph_cache.add_exact_graph(bound.key)
        self._load(bound, [memory.address for memory in memories])
        self._graph()

    def expect(self, bound: _Bound) -> None:
        """The pool usually gives a call the addresses that the last one had."""
        if addresses := self._in_table[1]:
            self._load(bound, addresses)

    def _load(self, bound: _Bound, addresses: list[int]) -> None:
        """Choose the graph, and queue the table's upload."""
        if bound is not self._in_table[0] or addresses != self._in_table[1]:
            last, self._in_table = self._in_table[0], (None, [])  # in case either step fails
            table = self._addressed(bound, addresses)
            for node, slots in self._plugin_slots:
                node.values = table[slots].tobytes()
            if bound is not last:
                self._graph = self._graph_cache.graph_for(bound.key)
            if len(self._plugin_slots) < len(self.launches):  # a plugin's kernel does not read it
                self._send_table()
            self._in_table = bound, addresses

    def profile(self, bound: _Bound, memories: list[Memory]) -> list[tuple[Node, float]]:
        """Each launch is timed over several runs in a row. That may spoil the results, so a replay follows."""
        self.replay(bound, memories)
        table = self._addressed(bound, [memory.address for memory in memories])
        table[[slot for slot in self._order_slots if table[slot] == _CONCURRENT]] = _SERIAL
        self._in_table = None, []
        self._send_table()
        timings = []
        for launch, node in zip(self.launches, self._graph_cache.nodes_by_launch(bound.key)):
            if node is None:
                continue
            graph = self._device.graph([node] * _PROFILE_REPEATS)
            graph()
            seconds = self._device.seconds(graph) / _PROFILE_REPEATS / len(launch.rows)
            timings += [(row.node, seconds) for row in launch.rows]
        self.replay(bound, memories)
        return timings

    def _table_slots(self) -> list[Slot]:
        table: list[Slot] = []
        for launch in self.launches:
            self._starts.append(len(table))
            order = select(launch.is_concurrent, _CONCURRENT, _SERIAL)
            for row in launch.rows:
                self._order_slots.append(len(table))
                table += [select(row.condition, order, _SKIPPED), *row.slots]
        return table

    def _entry(self, slot: Slot) -> tuple[Dim, int | None]:
        """The slot as a number, with the region whose address is added to it, if any."""
        if isinstance(slot, Derived | ImageMapOf):
            return slot.size if isinstance(slot, Derived) else 0, None
        if not isinstance(slot, View):
            return slot, None
        if slot.region is not None:
            return slot.offset, slot.region
        self._constants.append(slot.memory)
        return slot.memory.address + slot.offset, None

    def _addressed(self, bound: _Bound, addresses: list[int]) -> np.ndarray:
        """The table that `_send_table` sends."""
        starts = _as_slots([*addresses, 0]).take(self._regions, mode="clip")
        table = np.add(starts, bound.table, self._outgoing)
        self._image_maps.encode(table)
        return table

    def settle(self, memories: list[Memory]) -> None:
        if self._flag is not None:
            try:
                self._device.synchronize()
            finally:
                code, self._flag[0] = self._flag[0], 0
            if code:
                raise reported_fault(self._faults, code)
            return
        for memory in memories:
            if memory.is_external:
                self._device.release_external([memory for memory in memories if memory.is_external])
                return
