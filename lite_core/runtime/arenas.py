"""A frame's arenas, which grow on demand and are freed once they are far larger than recent calls need."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref

from lite_core.backend.device import Device
from lite_core.backend.memory import Memory
from lite_core.blame import blaming

_SMALL_BYTES = 1 << 20  # never worth freeing
_MOST_IDLE_BYTES = 32 << 20  # a model that gets no calls may keep this much
_GRACE_CALLS, _GRACE_SECONDS = 16, 5.0
_MOST_GRACES = 8  # peaks further apart than this many grace periods allocate afresh


class Arenas:
    """One arena for each device. Need is measured by footprint: a segment's bytes of arena, inputs and outputs."""

    def __init__(self) -> None:
        self.memories: dict[Device, Memory] = {}
        self.footprint = self.peak = 0  # the largest of the running call, and since the arenas were last freed

    def reserve(self, device: Device, nbytes: int, footprint: int) -> Memory:
        if footprint > self.footprint:
            self.footprint = footprint
        memory = self.memories.get(device)
        if memory is None or memory.nbytes < nbytes:
            memory = self.memories[device] = None  # first, so that the two are never held together
            memory = self.memories[device] = device.allocate_arena(nbytes)
        return memory


class ArenaTrimmer:
    """Frees a model's arenas when no call has needed half of their peak for a grace period, in calls or in seconds.

    Threads and a timer share it without a lock. A race can only free an arena early, and a running call keeps its own.
    """

    def __init__(self) -> None:
        self._calls = 0
        self._last_needed: dict[Arenas, tuple[int, float]] = {}  # the number of that call, and its time
        self._last_freed: tuple[int, int, float] | None = None  # the peak, and when that was last needed
        self._grace_calls, self._grace_seconds = _GRACE_CALLS, _GRACE_SECONDS
        self._timer: threading.Timer | None = None

    def after_call(self, arenas: Arenas) -> None:
        if arenas.footprint > _SMALL_BYTES and 2 * arenas.footprint > arenas.peak:
            if (freed := self._last_freed) and arenas.footprint > max(freed[0] / 2, 2 * arenas.peak):
                self._last_freed = None
                self._expect_peaks_every(self._calls - freed[1], time.monotonic() - freed[2])
            arenas.peak = max(arenas.peak, arenas.footprint)
            self._last_needed[arenas] = self._calls, time.monotonic()
        arenas.footprint = 0
        self._calls += 1
        if self._last_needed:
            self._trim()

    def _expect_peaks_every(self, calls: int, seconds: float) -> None:
        """Memory that was freed is needed again. Unless that is rare, wait twice as long, so as not to thrash."""
        is_rare = calls > _MOST_GRACES * _GRACE_CALLS or seconds > _MOST_GRACES * _GRACE_SECONDS
        self._grace_calls = max(_GRACE_CALLS, 0 if is_rare else 2 * calls)
        self._grace_seconds = max(_GRACE_SECONDS, 0 if is_rare else 2 * seconds)

    def _trim(self) -> None:
        devices: set[Device] = set()
        kept = freed = 0
        for arenas, (call, at) in self._last_needed.copy().items():
            is_recent = self._calls - call <= self._grace_calls and time.monotonic() - at < self._grace_seconds
            if is_recent or arenas.footprint:
                kept += arenas.peak
            elif self._last_needed.pop(arenas, None):
                devices.update(arenas.memories)
                if arenas.peak > freed:
                    freed, self._last_freed = arenas.peak, (arenas.peak, call, at)
                arenas.memories, arenas.peak = {}, 0
        for device in devices:
            with blaming(device.plugin_name, "empty_cache"):
                device.empty_cache()
        timer = self._timer
        if kept > _MOST_IDLE_BYTES and (not timer or not timer.is_alive() or timer is threading.current_thread()):
            trim = weakref.WeakMethod(self._trim)  # so that a dropped model is freed at once
            self._timer = timer = threading.Timer(_GRACE_SECONDS, lambda: (method := trim()) and method())
            timer.name, timer.daemon = "lite-trim", True
            with contextlib.suppress(RuntimeError):  # no thread can be had, as while Python exits
                timer.start()
