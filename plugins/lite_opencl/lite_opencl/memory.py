"""Device buffers, and a pool that keeps the driver's slow allocator out of each call."""

from __future__ import annotations

import contextlib
import itertools
import operator
import sys
import weakref
from collections.abc import Callable

import attrs
import pyopencl as cl

from lite_core import LimitError

_SMALLEST = 256
_MOST_OVERSIZE = 16
_MOST_IDLE_BLOCKS = 64
_MOST_IDLE_BYTES = 128 << 20

_serials = itertools.count()
_size = operator.attrgetter("nbytes")


@attrs.frozen(eq=False)
class Block:
    buffer: cl.Buffer
    nbytes: int
    serial: int = attrs.field(factory=_serials.__next__)
    """Identifies the block, so that a program can tell whether a kernel's argument changed without keeping it alive."""


class Memory:
    """A block in use."""

    __slots__ = ("__weakref__", "_pool", "block", "is_external", "nbytes", "written")

    def __init__(self, block: Block, pool: BufferPool | None) -> None:
        self.block = block
        self.nbytes = block.nbytes
        self.written: cl.Event | None = None
        """The last command that wrote to it."""
        self.is_external = False
        """Whether another package has its buffer, and so may write to it without setting `written`."""
        self._pool = pool and weakref.ref(pool)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting() and self._pool and (pool := self._pool()):
            pool.give_back(self.block)


class BufferPool:
    """Serves one in-order queue, so a block can be handed out again while earlier work on it is still queued.

    The garbage collector may give a block back at any moment, so there is no lock: each change is one list operation.
    """

    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self._context = context
        self._largest = device.max_mem_alloc_size
        self._most_idle_bytes = min(_MOST_IDLE_BYTES, device.global_mem_size // 16)
        self._idle: list[Block] = []
        self._first_serial = 0

    def exact(self, nbytes: int) -> Memory:
        """Memory outside the pool, with no spare room, for what is allocated once, such as weights."""
        return Memory(self._new_block(nbytes, max(nbytes, 1)), None)

    def take(self, nbytes: int) -> Memory:
        wanted = max(nbytes, _SMALLEST)
        for block in sorted(self._idle, key=_size):
            if wanted <= block.nbytes <= wanted * _MOST_OVERSIZE:
                with contextlib.suppress(ValueError):  # another thread took it
                    self._idle.remove(block)
                    return Memory(block, self)
        return Memory(self._new_block(nbytes, _with_room_to_grow(wanted)), self)

    def give_back(self, block: Block) -> None:
        if block.nbytes <= self._most_idle_bytes and block.serial >= self._first_serial:
            self._idle.append(block)
            while len(self._idle) > _MOST_IDLE_BLOCKS or sum(map(_size, self._idle)) > self._most_idle_bytes:
                del self._idle[:1]

    def clear(self) -> None:
        """Free the idle blocks. Those in use may be far larger than what they hold, so they are not taken back."""
        self._first_serial = next(_serials)
        self._idle.clear()

    def _new_block(self, needed: int, wanted: int) -> Block:
        if needed > self._largest:
            raise LimitError(
                f"{needed:,} bytes are needed in one buffer, and this OpenCL device allows {self._largest:,}. "
                "Use a smaller input or batch."
            )
        nbytes = min(wanted, self._largest)
        return Block(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes), nbytes)


def _with_room_to_grow(nbytes: int) -> int:
    """Round up to a size class. There are four classes between one power of two and the next."""
    step = 1 << (nbytes.bit_length() - 3)
    return -(-nbytes // step) * step
