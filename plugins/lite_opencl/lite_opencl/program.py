"""Recorded launches. Each has a kernel object of its own, whose arguments are set only when they change."""

from __future__ import annotations

import operator
import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import pyopencl as cl

from lite_core import InputError, LimitError
from lite_core.backend import Program, View
from lite_core.graph import Node
from lite_core.sizes import Dim, Size, ceil_div
from lite_opencl import driver
from lite_opencl.memory import Memory
from lite_opencl.templates import Variant, as_float32

if TYPE_CHECKING:
    from lite_opencl.device import OpenCLDevice

_INT32 = np.dtype(np.int32)


@attrs.frozen
class Launch:
    node: Node
    variant: Variant
    grid: tuple[Dim, Dim, Dim]
    """Nothing is launched for a shape where the first is zero."""
    counts_groups: bool
    """Whether the grid's first axis is in work-groups rather than items."""
    group: int
    """The size of work-group that it would like."""
    arguments: Mapping[str, Any]


_Bound = list[tuple[cl.Kernel, bytes, tuple[int, ...], tuple[int, ...], Node]]


class OpenCLProgram(Program):
    def __init__(self, device: OpenCLDevice, launches: Sequence[Launch], faults: Sequence[str], flag: View) -> None:
        self._device = device
        self._faults = faults
        self._flag = flag
        self._fixed: list[Memory] = []  # a kernel does not keep its arguments alive
        self._users: dict[int, list[tuple[cl.Kernel, int]]] = {}
        self._written: set[int] = set()
        self._serials: dict[int, int] = {}
        self._loaded: _Bound | None = None

        kernels = device.compiler.kernels([launch.variant for launch in launches])
        rows = []
        for launch, kernel in zip(launches, kernels):
            self._attach_buffers(launch, kernel)
            group = device.compiler.group_size(kernel, launch.group)
            groups = launch.grid[0] if launch.counts_groups else ceil_div(launch.grid[0], group)
            values = {name: v.offset if isinstance(v, View) else v for name, v in launch.arguments.items()}
            codes, numbers = zip(*launch.variant.flatten(values))
            numbers = tuple(as_float32(n) if code == "f" else n for code, n in zip(codes, numbers))
            rows.append(
                (kernel, "".join(codes) + "0q", numbers, (groups * group, *launch.grid[1:]), group, launch.node)
            )

        # Binding picks each launch's numbers out of one list: the open sizes, then the constants.
        self.sizes = list({id(n): n for row in rows for n in (*row[2], *row[3]) if isinstance(n, Size)}.values())
        positions = {id(size): i for i, size in enumerate(self.sizes)}
        self._constants: list[Any] = []

        def picker(numbers: Sequence[Any]) -> operator.itemgetter:
            for number in numbers:
                if not isinstance(number, Size) and id(number) not in positions:
                    positions[id(number)] = len(positions)
                    self._constants.append(number)
            return operator.itemgetter(*(positions[id(number)] for number in numbers))

        self._launches = [
            (kernel, struct.Struct(codes).pack, picker(numbers), picker(grid), (group, 1, 1), node)
            for kernel, codes, numbers, grid, group, node in rows
        ]

    def _attach_buffers(self, launch: Launch, kernel: cl.Kernel) -> None:
        for position, (name, is_written) in enumerate(launch.variant.buffers, 1):
            view: View | None = launch.arguments.get(name)
            if view is None:
                kernel.set_arg(position, None)
            elif view.region is None:
                self._fixed.append(view.memory)
                kernel.set_arg(position, view.memory.block.buffer)
            else:
                self._users.setdefault(view.region, []).append((kernel, position))
                if is_written:
                    self._written.add(view.region)

    def bind(self, values: list[int]) -> _Bound:
        numbers = values + self._constants
        bound = []
        for kernel, pack, arguments, grid_of, group, node in self._launches:
            if 0 not in (grid := grid_of(numbers)):
                try:
                    bound.append((kernel, pack(*arguments(numbers)), grid, group, node))
                except struct.error:
                    raise LimitError(f"{node.label}: a size does not fit the 32 bits of an OpenCL kernel") from None
        return bound

    def replay(self, bound: _Bound, memories: list[Memory]) -> None:
        driver.check_process()
        enqueue, queue, event = cl.enqueue_nd_range_kernel, self._device.queue, None
        try:
            self._point_at(memories)
            if bound is self._loaded:
                for kernel, _, grid, group, _ in bound:
                    event = enqueue(queue, kernel, grid, group)
            else:
                self._loaded = None
                for kernel, arguments, grid, group, _ in bound:
                    kernel._set_arg_buf(0, arguments)  # set_arg takes 20 us to find out what it was given
                    event = enqueue(queue, kernel, grid, group)
                self._loaded = bound
            queue.flush()
        except cl.Error as error:
            raise driver.explained(error, self._device.name) from None
        for region in self._written:
            memories[region].written = event
        if self._faults:
            self._raise_fault(event)

    def profile(self, bound: _Bound, memories: list[Memory]) -> list[tuple[Node, float]]:
        self.replay(bound, memories)
        self._device.synchronize()
        try:
            queue = cl.CommandQueue(self._device.compiler.context, None, cl.command_queue_properties.PROFILING_ENABLE)
            events = [(node, cl.enqueue_nd_range_kernel(queue, k, grid, group)) for k, _, grid, group, node in bound]
            queue.finish()
            return [(node, 1e-9 * (event.profile.end - event.profile.start)) for node, event in events]
        except cl.Error as error:
            raise driver.explained(error, self._device.name) from None

    def _point_at(self, memories: list[Memory]) -> None:
        for region, users in self._users.items():
            block = memories[region].block
            if self._serials.get(region) != block.serial:
                self._serials.pop(region, None)  # an interrupt may come half way
                for kernel, position in users:
                    kernel.set_arg(position, block.buffer)
                self._serials[region] = block.serial

    def _raise_fault(self, last: cl.Event | None) -> None:
        flag = self._flag.memory
        flag.written = last
        if code := self._device.read(flag, (1,), _INT32)[0]:
            self._device.write(flag, np.zeros(1, _INT32))
            raise InputError(self._faults[code - 1])
