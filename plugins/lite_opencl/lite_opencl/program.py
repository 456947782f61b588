"""Replaying recorded launches. Each has its own kernel object, whose arguments are set only when they change."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import numpy as np
import pyopencl as cl

from lite_core import LimitError
from lite_core.backend import Program, View
from lite_core.graph import Node
from lite_core.sizes import Dim, Size, ceil_div, select
from lite_core.toolkit.native import reported_fault
from lite_opencl import driver
from lite_opencl.commands import OpenCLCommands
from lite_opencl.compiler import Compiler
from lite_opencl.enqueue import Enqueuer
from lite_opencl.launches import Launch, PluginLaunch
from lite_opencl.memory import Memory
from lite_opencl.templates import Scalar, as_float32

_INT32 = np.dtype(np.int32)
# Kernel.set_arg takes 20 us to see that it was given bytes, and its older versions refuse None.
_set_bytes = getattr(cl.Kernel, "_set_arg_buf", cl.Kernel.set_arg)
_set_null = getattr(cl.Kernel, "_set_arg_null", lambda kernel, position: kernel.set_arg(position, None))


class _Step(NamedTuple):
    """A launch with its built kernel, before a shape is bound."""

    kernel: cl.Kernel
    nodes: Sequence[Node]
    enqueuer: Enqueuer
    layout: struct.Struct
    set_arguments: Callable[[bytes], None]
    pick_arguments: operator.itemgetter
    pick_grid: operator.itemgetter
    pick_group: operator.itemgetter


class _Numbers(NamedTuple):
    """What a launch passes besides buffers, and how."""

    layout: struct.Struct
    set_arguments: Callable[[bytes], None]
    arguments: Sequence[Scalar]
    grid: Sequence[Dim]
    group: Sequence[Dim]


_Bound = list[tuple[_Step, bytes, tuple[int, ...], tuple[int, ...], Callable[[], int]]]
"""For one shape: each launch with its packed arguments, its grid and group, and a function that enqueues it."""


class _Table:
    """Every number that some launch needs, in one list: the open sizes, then the constants."""

    def __init__(self, rows: Sequence[Sequence[Scalar]]) -> None:
        distinct = {id(number): number for row in rows for number in row}.values()  # `==` would leave guards
        self.sizes = [number for number in distinct if isinstance(number, Size)]
        self.constants = [number for number in distinct if not isinstance(number, Size)]
        self._positions = {id(number): i for i, number in enumerate([*self.sizes, *self.constants])}

    def picker(self, row: Sequence[Scalar]) -> operator.itemgetter:
        return operator.itemgetter(*(self._positions[id(number)] for number in row))


class _BatchTable:
    """The `Arguments` of all batched launches, in one buffer. See batch.cl."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._bytes = bytearray()
        self._kernels: list[cl.Kernel] = []
        self._buffer: cl.Buffer | None = None
        self._upload: cl.Event | None = None  # dropping it would wait for the copy

    def add(self, kernel: cl.Kernel, nbytes: int) -> Callable[[bytes], None]:
        """Make room for a kernel's rows, and return the function that sets them."""
        start = len(self._bytes)
        self._bytes += bytes(nbytes)
        self._kernels.append(kernel)
        _set_bytes(kernel, 0, struct.pack("q", start))
        return functools.partial(self._bytes.__setitem__, slice(start, start + nbytes))

    def upload(self) -> None:
        if not self._kernels:
            return
        if self._buffer is None:
            buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_ONLY, len(self._bytes))
            for kernel in self._kernels:
                kernel.set_arg(1, buffer)
            self._buffer = buffer
        self._upload = cl.enqueue_copy(self._queue, self._buffer, bytes(self._bytes), is_blocking=False)


def _built(launches: list[Launch], compiler: Compiler) -> tuple[list[Launch], list[cl.Kernel]]:
    """The launches and their built kernels, with fallbacks where the driver allows too small a work-group.

    A kernel's largest work-group is known only once it is built.
    """
    kernels = compiler.kernels([launch.variant for launch in launches])
    possible = [
        attrs.evolve(launch.fallback(), condition=launch.condition)
        if launch.fallback and compiler.group_size(kernel, launch.group) < launch.least_group
        else launch
        for launch, kernel in zip(launches, kernels)
    ]
    return (launches, kernels) if possible == launches else _built(possible, compiler)


def _in_items(launch: Launch, group: int) -> tuple[Dim, ...]:
    first, *others = launch.grid
    return (select(launch.condition, group * (first if launch.counts_groups else ceil_div(first, group)), 0), *others)


def _fields(launch: Launch) -> list[tuple[str, Scalar]]:
    values = {name: value.offset if isinstance(value, View) else value for name, value in launch.arguments.items()}
    return list(launch.variant.flatten(values))


def _own_numbers(launch: Launch, kernel: cl.Kernel, group: int) -> _Numbers:
    rows = [_fields(row) for row in launch.rows or [launch]]
    fields = [field for row in rows for field in row]
    layout = struct.Struct(("".join(code for code, _ in rows[0]) + "0q") * len(rows))  # padded as C does
    numbers = [
        as_float32(number) if code == "f" and not isinstance(number, Size) else number for code, number in fields
    ]
    return _Numbers(layout, functools.partial(_set_bytes, kernel, 0), numbers, _in_items(launch, group), (group, 1, 1))


def _plugin_numbers(launch: PluginLaunch, kernel: cl.Kernel) -> _Numbers:
    """Each scalar is packed as a word of its own. The last word is the size of the local memory."""
    scalars = [(position, scalar) for position, scalar in enumerate(launch.arguments) if not isinstance(scalar, View)]

    def set_arguments(words: bytes) -> None:
        for i, (position, scalar) in enumerate(scalars):
            _set_bytes(kernel, position, words[8 * i : 8 * i + scalar.dtype.itemsize])
        if launch.local_bytes is not None:
            local = cl.LocalMemory(int.from_bytes(words[-8:], "little"))
            kernel.set_arg(len(launch.arguments), local)  # type: ignore[arg-type]  # its annotation leaves this out

    # With the spare 0 there are two numbers at least, and `itemgetter` gives a tuple.
    numbers = [*(scalar.bits for _, scalar in scalars), 0, 0 if launch.local_bytes is None else launch.local_bytes]
    return _Numbers(struct.Struct(f"<{len(numbers)}q"), set_arguments, numbers, launch.grid, launch.group)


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
        self._batch_table = _BatchTable(queue)

        own = zip(*_built([launch for launch in commands.launches if isinstance(launch, Launch)], compiler))
        prepared = []
        for launch in commands.launches:
            if isinstance(launch, PluginLaunch):
                kernel = cl.Kernel(launch.function.program, launch.function.name)
                views = [(i, view, True) for i, view in enumerate(launch.arguments) if isinstance(view, View)]
                self._attach_buffers(kernel, views)
                numbers, nodes = _plugin_numbers(launch, kernel), [launch.node]
            else:
                launch, kernel = next(own)
                buffers = enumerate(launch.variant.buffers, 2 if launch.rows else 1)
                self._attach_buffers(kernel, [(i, launch.arguments.get(name), writes) for i, (name, writes) in buffers])
                numbers = _own_numbers(launch, kernel, compiler.group_size(kernel, launch.group))
                nodes = [row.node for row in launch.rows or [launch]]
                if launch.rows:
                    numbers = numbers._replace(set_arguments=self._batch_table.add(kernel, numbers.layout.size))
            prepared.append((kernel, nodes, numbers))
        self._table = table = _Table([row for *_, numbers in prepared for row in numbers[2:]])
        self.sizes = table.sizes
        self._steps = [
            _Step(kernel, nodes, Enqueuer(queue, kernel), layout, set_arguments, *map(table.picker, rows))
            for kernel, nodes, (layout, set_arguments, *rows) in prepared
        ]

    def _attach_buffers(self, kernel: cl.Kernel, buffers: Sequence[tuple[int, object, bool]]) -> None:
        """`buffers` has each parameter's position, its view if it has one, and whether the kernel may write to it."""
        for position, view, is_written in buffers:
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
                    raise LimitError(f"{step.nodes[0].label}: a size does not fit a kernel's 32 bits") from None
                group = step.pick_group(numbers)
                bound.append((step, arguments, grid, group, step.enqueuer.for_grid(grid, group)))
        return bound

    def replay(self, bound: _Bound, memories: list[Memory]) -> None:
        self.enqueue(bound, memories)
        self.settle(memories)

    def enqueue(self, bound: _Bound, memories: list[Memory]) -> None:
        self.expect(bound)
        queue, event, last = self._queue, None, bound[-1][0] if bound else None
        try:
            self._point_at(memories)
            for step, _, grid, group, enqueue in bound:
                # Only the last launch needs an event. After a failure, pyopencl tries again and raises.
                if step is last or enqueue():
                    event = cl.enqueue_nd_range_kernel(queue, step.kernel, grid, group)
            queue.flush()
        except cl.Error as error:
            raise driver.explained(error, self._device.name) from None
        for region in self._written:
            memories[region].written = event

    def expect(self, bound: _Bound) -> None:
        """A launch that is in the queue keeps the arguments that it had."""
        driver.check_process()
        if bound is not self._loaded:
            self._loaded = None
            try:
                for step, arguments, *_ in bound:
                    step.set_arguments(arguments)
                self._batch_table.upload()
            except cl.Error as error:
                raise driver.explained(error, self._device.name) from None
            self._loaded = bound

    def settle(self, memories: list[Memory]) -> None:
        if not self._faults:
            return
        flag = np.empty(1, _INT32)
        try:  # behind the kernels in their own queue, which is quicker than the device's `read`
            cl.enqueue_copy(self._queue, flag, self._flag.memory.block.buffer, is_blocking=True)
        except cl.Error as error:
            raise driver.explained(error, self._device.name) from None
        if code := flag[0]:
            self._device.write(self._flag.memory, np.zeros(1, _INT32))
            raise reported_fault(self._faults, code)

    def profile(self, bound: _Bound, memories: list[Memory]) -> list[tuple[Node, float]]:
        self.replay(bound, memories)
        self._device.synchronize()
        try:
            queue = cl.CommandQueue(self._queue.context, None, cl.command_queue_properties.PROFILING_ENABLE)
            events = [cl.enqueue_nd_range_kernel(queue, step.kernel, grid, group) for step, _, grid, group, _ in bound]
            queue.finish()
            timed = ((step.nodes, 1e-9 * (e.profile.end - e.profile.start)) for (step, *_), e in zip(bound, events))
            return [(node, seconds / len(nodes)) for nodes, seconds in timed for node in nodes]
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
