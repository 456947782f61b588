"""Keeps memory that is shared with another library from being reused while the GPU still works on it."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Sequence
from ctypes import c_void_p

import attrs
from cupy.cuda import runtime

from lite_cuda.device import Memory
from lite_cuda.discovery import driver_version
from lite_cuda.primary_context import PrimaryContext, call_driver

_MOST_HELD_BYTES = 1 << 30
_FIRST_DRIVER_WITH_CONTEXT_EVENTS = 12050


class _ReleaseQueue:
    """Memory that is held until a CUDA event completes. The events complete in the order in which they were added."""

    def __init__(self) -> None:
        self.queue: deque[tuple[int, Sequence[Memory], int]] = deque()
        self._nbytes = 0

    def add(self, memories: Sequence[Memory]) -> int:
        """Hold the memory, and return the event for the caller to record. A host far ahead of the GPU waits here."""
        self.release(_MOST_HELD_BYTES)
        event, nbytes = runtime.eventCreateWithFlags(runtime.eventDisableTiming), _bytes_of(memories)
        self.queue.append((event, memories, nbytes))
        self._nbytes += nbytes
        return event

    def release(self, most_bytes: float = float("inf")) -> None:
        """Let go of what the GPU is done with, and wait for more until at most `most_bytes` are held."""
        while self.queue and (self._nbytes > most_bytes or runtime.eventQuery(self.queue[0][0]) == 0):
            runtime.eventSynchronize(self.queue[0][0])
            event, _, nbytes = self.queue.popleft()
            self._nbytes -= nbytes
            runtime.eventDestroy(event)


class DeferredRelease:
    """The memory that one device holds back. Its methods need the device's context to be current."""

    def __init__(self, context: PrimaryContext) -> None:
        self._context = context
        self._has_context_events = driver_version() >= _FIRST_DRIVER_WITH_CONTEXT_EVENTS
        self._lock = threading.Lock()
        self._for_stream, self._for_gpu = _ReleaseQueue(), _ReleaseQueue()
        self._watched: weakref.WeakSet[Memory] = weakref.WeakSet()
        self._dropped: list[Memory] = []  # the collector appends to it at any time
        for holds in (self._for_stream, self._for_gpu):
            context.destroy_with(self, holds.release, -1)
        context.destroy_with(self, _wait_and_clear, self._dropped)

    def hold_for_stream(self, memories: Sequence[Memory], stream: int) -> None:
        """Hold the memory until the work that is now on the stream has finished."""
        with self._lock:
            runtime.eventRecord(self._for_stream.add(memories), stream)

    def hold_when_dropped(self, memory: Memory) -> None:
        """Once the memory is dropped, hold it until the work then on every stream has finished.

        DLPack does not say which streams a consumer uses.
        """
        if memory not in self._watched:
            self._watched.add(memory)
            weakref.finalize(memory, self._dropped.append, attrs.evolve(memory)).atexit = False

    def release_finished(self) -> None:
        if not (self._dropped or self._for_stream.queue or self._for_gpu.queue):
            return  # the usual case, which should not pay for the lock
        with self._lock:
            if self._dropped and self._has_context_events:
                dropped = [self._dropped.pop() for _ in range(len(self._dropped))]
                call_driver("cuCtxRecordEvent", self._context.handle, c_void_p(self._for_gpu.add(dropped)))
            elif self._dropped and _bytes_of(self._dropped[:-1]) > _MOST_HELD_BYTES:
                _wait_and_clear(self._dropped)
            self._for_stream.release()
            self._for_gpu.release()

    def release_all(self) -> None:
        """Wait for the GPU, and release everything."""
        with self._lock:
            _wait_and_clear(self._dropped)
            self._for_stream.release(-1)
            self._for_gpu.release(-1)


def _wait_and_clear(dropped: list[Memory]) -> None:
    if count := len(dropped):
        runtime.deviceSynchronize()
        del dropped[:count]


def _bytes_of(memories: Sequence[Memory]) -> int:
    """Each allocation counts as at least a megabyte, which also bounds how many are held."""
    return sum(max(memory.nbytes, 1 << 20) for memory in memories)
