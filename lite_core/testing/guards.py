"""Memory that exposes a kernel which reads uninitialised bytes, or writes out of bounds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from lite_core.backend.device import Device
from lite_core.backend.memory import BYTE, Memory
from lite_core.context import Context
from lite_core.errors import PluginError

POISON = 0xFF  # NaN as any float, -1 as any integer
_GUARD_BYTES = 256


class _Allocation(NamedTuple):
    memory: Memory
    block: Memory
    """The memory with its guards."""
    nbytes: int
    guard: np.ndarray
    """What is on either side."""


class Guards:
    """While this is entered, what the device allocates is filled with NaN and has guard bytes.

    Memory on the host is guarded on both sides, and a GPU's after its end.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._allocate = device, device.allocate
        self._lead = max(_GUARD_BYTES, device.alignment) if device.in_host_memory else 0
        self._allocations: dict[int, _Allocation] = {}

    def __enter__(self) -> Guards:
        vars(self._device).update(allocate=self._allocate_guarded, allocate_arena=self._allocate_guarded)
        return self

    def __exit__(self, *exception: object) -> None:
        del self._device.allocate, self._device.allocate_arena

    @property
    def memories(self) -> list[Memory]:
        """All that has been allocated, in order."""
        return [allocation.memory for allocation in self._allocations.values()]

    def problem(self, memories: Iterable[Memory]) -> str | None:
        """What happened to the guards of these memories, if they have any."""
        for _, block, nbytes, guard in filter(None, map(self._allocations.get, map(id, memories))):
            content = self._device.read(block, (self._lead + nbytes + _GUARD_BYTES,), BYTE)
            for side, found in (("before", content[: self._lead]), ("past", content[self._lead + nbytes :])):
                if (found != guard[: len(found)]).any():
                    return f"it wrote {side} a buffer of {nbytes} bytes"
        return None

    def _allocate_guarded(self, nbytes: int) -> Memory:
        # Guards are NaN too, but each its own: a loop that runs too far copies its input's guard over its result's.
        guard = np.full(max(self._lead, _GUARD_BYTES), POISON, BYTE)
        guard[::2] = 0xF0 + len(self._allocations) % 15
        poison = np.concatenate([guard[: self._lead], np.full(nbytes, POISON, BYTE), guard[:_GUARD_BYTES]])
        block = self._allocate(len(poison))
        self._device.write(block, poison)
        memory = block[self._lead : self._lead + nbytes] if self._lead else block
        self._allocations[id(memory)] = _Allocation(memory, block, nbytes, guard)
        return memory


@contextmanager
def guarded(context: Context) -> Iterator[None]:
    """Fill what the context allocates with NaN, and raise afterwards if a byte beside an allocation changed."""
    with Guards(context.device) as guards:
        yield
    if problem := guards.problem(guards.memories):
        raise PluginError(problem)
