"""Memory that exposes a kernel which reads uninitialised bytes, or writes out of bounds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lite_core.backend.memory import Memory
from lite_core.context import Context
from lite_core.errors import PluginError

_POISON = 0xFF  # NaN as any float, -1 as any integer
_GUARD_BYTES = 256


@contextmanager
def guarded(context: Context) -> Iterator[None]:
    """Fill what the context allocates with NaN, and raise afterwards if a byte beside an allocation changed.

    Memory on the host is guarded on both sides, and a GPU's after its end.
    """
    device = context.device
    allocate = device.allocate
    lead = max(_GUARD_BYTES, device.alignment) if device.in_host_memory else 0
    blocks: list[tuple[Memory, int]] = []

    def allocate_guarded(nbytes: int) -> Memory:
        poison = np.full(lead + nbytes + _GUARD_BYTES, _POISON, np.uint8)
        block = allocate(len(poison))
        device.write(block, poison)
        blocks.append((block, nbytes))
        return block[lead : lead + nbytes] if lead else block

    vars(device).update(allocate=allocate_guarded, allocate_arena=allocate_guarded)
    try:
        yield
    finally:
        del device.allocate, device.allocate_arena
    for block, nbytes in blocks:
        content = device.read(block, (lead + nbytes + _GUARD_BYTES,), np.dtype(np.uint8))
        for side, guard in (("before", content[:lead]), ("past", content[lead + nbytes :])):
            if (guard != _POISON).any():
                raise PluginError(f"it wrote {side} a buffer of {nbytes} bytes")
