"""A run of nodes on one device: recorded once per set of guards, and here bound per shape and replayed per call."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

import numpy as np

from lite_core.backend import Kernel, Memory, Program
from lite_core.backend.device import Device
from lite_core.backend.tensor import Tensor
from lite_core.blame import blame, blaming
from lite_core.cancellation import open_scopes
from lite_core.errors import LimitError
from lite_core.graph import Value
from lite_core.log import log
from lite_core.runtime.frame import Frame, ShapeCache, Slots
from lite_core.runtime.lock import ForkSafeLock
from lite_core.runtime.recording import Recorder, Recording
from lite_core.runtime.steps import fetch
from lite_core.sizes import Size
from lite_core.sizes.evaluate import Bindings, compile_sizes

_MOST_RECORDINGS = 16
_MOST_ENQUEUED = 32


class _NotRecordedError(Exception):
    pass


class _Binding(NamedTuple):
    program: Program
    bound: object
    arena_bytes: int
    footprint: int
    allocated: list[tuple[Value, tuple[int, ...], np.dtype, int]]
    """The results that own their memory, each with its shape, type and bytes."""
    views: list[tuple[Value, tuple[int, ...], np.dtype, int]]
    """The results that share another value's memory, each with its shape, type and region."""


def _settle(program: Program, memories: list[Memory]) -> None:
    try:
        program.settle(memories)
    except Exception as error:
        blame(error, program.plugin_name, "settle")
        raise


class Segment(Recorder):
    def __init__(self, kernels: Sequence[Kernel], device: Device, read_from_data: Container[Size] = ()) -> None:
        super().__init__(kernels, device, read_from_data)
        self._bindings: ShapeCache[_Binding] = ShapeCache(self.symbols)
        self._recordings: list[Recording] = []
        self._recording_lock = ForkSafeLock()  # so that kernels need not expect two threads

    def run(self, frame: Frame, slots: Slots) -> None:
        """A result goes into the tensor that is in its slot already, if that fits.

        This is how a segment writes to the caller's outputs, and how a loop reuses its memory.
        """
        program, bound, arena_bytes, footprint, allocated, views = self._bindings.get(frame.sizes, self._bind)
        device = self.device
        if frame.unsettled:
            frame.settle()
        try:
            memories = [frame.arenas.reserve(device, arena_bytes, footprint)]
            for value in self.reads:
                tensor = slots[value]
                is_here = tensor.device is device or (device.in_host_memory and tensor.device.in_host_memory)
                memories.append(tensor.memory if is_here else fetch(slots, value, device).memory)
            for value, shape, dtype, nbytes in allocated:
                tensor = slots.get(value)
                if tensor is None or tensor.device is not device:
                    tensor = slots[value] = Tensor(shape, dtype, device, device.allocate(nbytes), [])
                elif tensor.shape != shape:
                    memory = tensor.memory if tensor.nbytes == nbytes else device.allocate(nbytes)
                    tensor = slots[value] = Tensor(shape, dtype, device, memory)
                memories.append(tensor.memory)
        except Exception as error:
            blame(error, device.plugin_name, "allocate")
            raise
        for value, shape, dtype, region in views:
            slots[value] = Tensor(shape, dtype, device, memories[region])
        try:
            if frame.timings is not None:
                frame.timings += program.profile(bound, memories)
            elif device.in_host_memory:
                program.replay(bound, memories)
            else:
                frame.unsettled = functools.partial(_settle, program, memories)
                program.enqueue(bound, memories)
        except Exception as error:
            blame(error, device.plugin_name, "replay" if frame.timings is None else "profile")
            raise
        if not device.in_host_memory:
            frame.capture, frame.launches = None, frame.launches + 1
            # Work that is enqueued cannot be stopped, so the host must not run far ahead of it.
            if open_scopes.get() or frame.launches % _MOST_ENQUEUED == 0:
                try:
                    device.synchronize()
                except Exception as error:
                    blame(error, device.plugin_name, "synchronize")
                    raise
        elif frame.capture is not None and frame.timings is None:
            frame.capture.append(functools.partial(program.replay, bound, memories))
        else:
            frame.capture = None

    def is_recorded_for(self, sizes: Bindings) -> bool:
        return self._recorded([sizes[size] for size in self.symbols]) is not None

    def bind_ahead(self, sizes: Bindings) -> None:
        """Bind sizes that a later call is likely to have, unless they need a recording or data to tell them."""
        if self.device.in_host_memory or not all(size in sizes for size in self.symbols):
            return
        with contextlib.suppress(_NotRecordedError):
            binding = self._bindings.get(sizes, self._bind_if_recorded)
            with blaming(self.device.plugin_name, "expect"):
                binding.program.expect(binding.bound)

    def _bind(self, sizes: Bindings) -> _Binding:
        return self._binding(*self._recording_lock.call(self._recording_for, sizes))

    def _bind_if_recorded(self, sizes: Bindings) -> _Binding:
        if found := self._recorded(sizes.values()):
            return self._binding(*found)
        raise _NotRecordedError

    def _recorded(self, values: Collection[int]) -> tuple[Recording, list[int]] | None:
        for recording in self._recordings:
            if (numbers := recording.evaluate(*values)) is not None:
                return recording, numbers
        return None

    def _binding(self, recording: Recording, numbers: list[int]) -> _Binding:
        count = len(recording.program.sizes)
        try:
            bound = recording.program.bind(numbers[:count])
        except OverflowError:
            raise LimitError("arithmetic on sizes gives a number that does not fit in 64 bits") from None
        except Exception as error:
            blame(error, self.device.plugin_name, "bind")
            raise
        nbytes, lengths = numbers[count : count + 1 + len(self.uses)], tuple(numbers[count + 1 + len(self.uses) :])
        allocated = [(v, lengths[self._axes[v]], v.dtype, n) for v, n in zip(self.allocated, nbytes[1:])]
        views = [(v, lengths[self._axes[v]], v.dtype, self._regions[self._owner[v]]) for v in self._views]
        return _Binding(recording.program, bound, nbytes[0], sum(nbytes), allocated, views)

    def _recording_for(self, sizes: Bindings) -> tuple[Recording, list[int]]:
        if found := self._recorded(sizes.values()):
            return found
        if len(self._recordings) >= _MOST_RECORDINGS:
            self._bindings.entries = {}  # they would keep the dropped program alive
        started = time.perf_counter()
        recording = self._record(dict(sizes))
        seconds, target = time.perf_counter() - started, self.device.target
        log.debug("recorded %d ops on %s in %.3f s, at sizes %s", len(self.kernels), target, seconds, sizes)
        self._recordings = [recording, *self._recordings[: _MOST_RECORDINGS - 1]]
        numbers = recording.evaluate(*sizes.values())
        assert numbers is not None
        return recording, numbers


class Reserve(Segment):
    """The one node that gives a buffer its capacity. Nearly always it has that already, and is passed on."""

    def __init__(self, kernel: Kernel, device: Device) -> None:
        super().__init__([kernel], device)
        self.new_results = {}
        self._node = node = kernel.node
        self._capacity = compile_sizes(self.symbols, [node.param.capacity])

    def bind_ahead(self, sizes: Bindings) -> None:
        """It seldom runs."""

    def run(self, frame: Frame, slots: Slots) -> None:
        node, sizes, frame.capture = self._node, frame.sizes, None
        buffer = slots[node.inputs[0]]
        if [buffer.shape[node.param.axis]] == self._capacity(*[sizes[size] for size in self.symbols]):
            if not self._recordings:  # now, so that no later step has to
                self._bindings.get(sizes, self._bind)
            slots[node.output] = buffer
        else:
            slots.pop(node.output, None)  # in a loop it holds an earlier buffer, which may still be in use
            super().run(frame, slots)
