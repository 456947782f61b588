"""Replaying recorded launches. Each has its own kernel object, whose arguments are set only when they change."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from lite_core import InputError, LimitError
from lite_core.backend import Program, View
from lite_core.graph import Node
from lite_core.sizes import Dim, Size, ceil_div
from lite_opencl import driver
from lite_opencl.commands import OpenCLCommands
from lite_opencl.compiler import Compiler
from lite_opencl.enqueue import Enqueuer
from lite_opencl.launches import Launch
from lite_opencl.memory import Memory
from lite_opencl.templates import Scalar, as_float32

_INT32 = np.dtype(np.int32)
# Kernel.set_arg takes 20 us to see that it was given bytes, and its older versions refuse None.
_set_bytes = getattr(cl.Kernel, "_set_arg_buf", cl.Kernel.set_arg)
_set_null = getattr(cl.Kernel, "_set_arg_null", lambda kernel, position: kernel.set_arg(position, None))


class _Step(NamedTuple):
    """A launch with its built kernel, before a shape is bound."""

    kernel: cl.Kernel
    group: tuple[int, int, int]
    node: Node
    enqueuer: Enqueuer
    layout: struct.Struct
    pick_arguments: operator.itemgetter
    pick_grid: operator.itemgetter


_Bound = list[tuple[_Step, bytes, tuple[int, ...], Callable[[], int]]]
"""For one shape: each launch with its packed arguments, its grid, and a function that enqueues it."""


class _Table:
    """Every number that some launch needs, in one list: the open sizes, then the constants."""

    def __init__(self, rows: Sequence[Sequence[Scalar]]) -> None:
        distinct = {id(number): number for row in rows for number in row}.values()  # `==` would leave guards
        self.sizes = [number for number in distinct if isinstance(number, Size)]
        self.constants = [number for number in distinct if not isinstance(number, Size)]
        self._positions = {id(number): i for i, number in enumerate([*self.sizes, *self.constants])}

    def picker(self, row: Sequence[Scalar]) -> operator.itemgetter:
        return operator.itemgetter(*(self._positions[id(number)] for number in row))


def _built(launches: list[Launch], compiler: Compiler) -> tuple[list[Launch], list[cl.Kernel]]:
    """The launches and their built kernels, with fallbacks where the driver allows too small a work-group.

    A kernel's largest work-group is known only once it is built.
    """
    kernels = compiler.kernels([launch.variant for launch in launches])
    possible = [
        launch.fallback()
        if launch.fallback and compiler.group_size(kernel, launch.group) < launch.least_group
        else launch
        for launch, kernel in zip(launches, kernels)
    ]
    return (launches, kernels) if possible == launches else _built(possible, compiler)


def _in_items(launch: Launch, group: int) -> tuple[Dim, ...]:
    first, *others = launch.grid
    return (group * (first if launch.counts_groups else ceil_div(first, group)), *others)


def _struct_of(launch: Launch) -> tuple[struct.Struct, list[Scalar]]:
    values = {name: value.offset if isinstance(value, View) else value for name, value in launch.arguments.items()}
    fields = list(launch.variant.flatten(values))
    layout = struct.Struct("".join(code for code, _ in fields) + "0q")  # padded as C does
    return layout, [
        as_float32(number) if code == "f" and not isinstance(number, Size) else number for code, number in fields
    ]


class OpenCLProgram(Program):
    def __init__(self, commands: OpenCLCommands, compiler: Compiler, queue: cl.CommandQueue) -> None:
        self._device = commands.device
        self._queue = queue
        self._faults = commands.faults
        self._flag = commands.fault_flag
        self._fixed: list[Memory] = []  # a kernel does not keep its arguments alive
        self._users: dict[int, list[tuple[cl.Kernel, int]]] = {}
        self._written: set[int] = set()
        self._serials: dict[int, int] = {}
        self._loaded: _Bound | None = None

        launches, kernels = _built(commands.launches, compiler)
        for launch, kernel in zip(launches, kernels):
            self._attach_buffers(launch, kernel)
        groups = [compiler.group_size(kernel, launch.group) for launch, kernel in zip(launches, kernels)]
        grids = [_in_items(launch, group) for launch, group in zip(launches, groups)]
        structs = [_struct_of(launch) for launch in launches]
        self._table = table = _Table([*grids, *(numbers for _, numbers in structs)])
        self.sizes = table.sizes
        self._steps = []
        for launch, kernel, size, grid, (layout, numbers) in zip(launches, kernels, groups, grids, structs):
            group, pickers = (size, 1, 1), (table.picker(numbers), table.picker(grid))
            enqueuer = Enqueuer(queue, kernel, group)
            self._steps.append(_Step(kernel, group, launch.node, enqueuer, layout, *pickers))

    def _attach_buffers(self, launch: Launch, kernel: cl.Kernel) -> None:
        for position, (name, is_written) in enumerate(launch.variant.buffers, 1):
            view = launch.arguments.get(name)
            if not isinstance(view, View):
                _set_null(kernel, position)
            elif view.region is None:
                self._fixed.append(view.memory)
                kernel.set_arg(position, view.memory.block.buffer)
            else:
                self._users.setdefault(view.region, []).append((kernel, position))
                if is_written:
                    self._written.add(view.region)

    def bind(self, values: list[int]) -> _Bound:
        numbers = values + self._table.constants
        bound = []
        for step in self._steps:
            if 0 not in (grid := step.pick_grid(numbers)):
                try:
                    arguments = step.layout.pack(*step.pick_arguments(numbers))
                except struct.error:
                    raise LimitError(f"{step.node.label}: a size does not fit a kernel's 32 bits") from None
                bound.append((step, arguments, grid, step.enqueuer.for_grid(grid)))
        return bound

    def replay(self, bound: _Bound, memories: list[Memory]) -> None:
        driver.check_process()
        queue, event, last = self._queue, None, bound[-1][0] if bound else None
        is_new, self._loaded = bound is not self._loaded, None
        try:
            self._point_at(memories)
            for step, arguments, grid, enqueue in bound:
                if is_new:
                    _set_bytes(step.kernel, 0, arguments)
                # Only the last launch needs an event. After a failure, pyopencl tries again and raises.
                if step is last or enqueue():
                    event = cl.enqueue_nd_range_kernel(queue, step.kernel, grid, step.group)
            queue.flush()
        except cl.Error as error:
            raise driver.explained(error, self._device.name) from None
        self._loaded = bound
        for region in self._written:
            memories[region].written = event
        if self._faults:
            self._raise_fault(event)

    def profile(self, bound: _Bound, memories: list[Memory]) -> list[tuple[Node, float]]:
        self.replay(bound, memories)
        self._device.synchronize()
        try:
            queue = cl.CommandQueue(self._queue.context, None, cl.command_queue_properties.PROFILING_ENABLE)
            events = [cl.enqueue_nd_range_kernel(queue, step.kernel, grid, step.group) for step, _, grid, _ in bound]
            queue.finish()
            return [(step.node, 1e-9 * (e.profile.end - e.profile.start)) for (step, *_), e in zip(bound, events)]
        except cl.Error as error:
            raise driver.explained(error, self._device.name) from None

    def _point_at(self, memories: list[Memory]) -> None:
        for region, users in self._users.items():
            block = memories[region].block
            if self._serials.get(region) != block.serial:
                self._serials.pop(region, None)  # an interrupt may leave only some of the kernels updated
                for kernel, position in users:
                    kernel.set_arg(position, block.buffer)
                self._serials[region] = block.serial

    def _raise_fault(self, last: cl.Event | None) -> None:
        flag = self._flag.memory
        flag.written = last
        if code := self._device.read(flag, (1,), _INT32)[0]:
            self._device.write(flag, np.zeros(1, _INT32))
            raise InputError(self._faults[code - 1])
