"""The memory planner: it lays out a segment's intermediates in one arena, for every shape at once."""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict
from collections.abc import Sequence

from lite_core.sizes import Dim, Size, maximum, round_up
from lite_core.sizes.evaluate import Bindings, evaluate

_MOST_OVERLAPS = 32  # for each block, on average. First fit compares every two blocks whose lifetimes overlap.


class Block:
    """Commands were recorded with the symbol `offset`. Steps `first` and `last` write it first and read it last."""

    def __init__(self, offset: Size, nbytes: Dim, first: int, last: int) -> None:
        self.offset, self.nbytes, self.first, self.last = offset, nbytes, first, last


def plan_arena(blocks: Sequence[Block], example: Bindings, alignment: int) -> tuple[dict[Size, Dim], Dim]:
    """Each block's offset and the arena's size, as expressions.

    The blocks are packed for the example shape, which fixes their order in memory. Each then starts where the
    lower blocks that are alive with it end. That is sound for any shape, and tight for those like the example.
    """
    length = {block: max(evaluate(block.nbytes, example), 1) for block in blocks}
    by_time = sorted(blocks, key=lambda block: block.first)
    overlaps = _overlaps(by_time)
    skyline = _Skyline(max((block.last for block in blocks), default=0))
    offsets: dict[Size, Dim] = {}
    for block in _by_size_class(by_time, length) if overlaps is None else _by_first_fit(overlaps, length):
        offsets[block.offset] = offset = skyline.height(block.first, block.last)
        skyline.add(block, offset + round_up(block.nbytes, alignment))
    return offsets, skyline.height(0, skyline.last_step)


def _overlaps(by_time: Sequence[Block]) -> dict[Block, list[Block]] | None:
    """For each block, those that are alive with it. None if there are too many."""
    overlaps: dict[Block, list[Block]] = {}
    alive: list[Block] = []
    budget = _MOST_OVERLAPS * len(by_time)
    for block in by_time:
        alive = [other for other in alive if other.last >= block.first]
        if (budget := budget - len(alive)) < 0:
            return None
        overlaps[block] = list(alive)
        for other in alive:
            overlaps[other].append(block)
        alive.append(block)
    return overlaps


def _by_first_fit(overlaps: dict[Block, list[Block]], length: dict[Block, int]) -> list[Block]:
    """The blocks in order of address, when each takes the lowest gap that holds it, and the largest go first."""
    start: dict[Block, int] = {}
    for block in sorted(length, key=length.__getitem__, reverse=True):
        position = 0
        for other in sorted((other for other in overlaps[block] if other in start), key=start.__getitem__):
            if position + length[block] <= start[other]:
                break
            position = max(position, start[other] + length[other])
        start[block] = position
    return sorted(length, key=start.__getitem__)


def _by_size_class(by_time: Sequence[Block], length: dict[Block, int]) -> list[Block]:
    """The blocks in order of address, when each reuses a free slot of its power of two, and large slots lie lowest."""
    slots: dict[int, list[tuple[int, int]]] = defaultdict(list)  # heaps of (last step in use, slot number)
    address: dict[Block, tuple[int, int]] = {}
    for block in by_time:
        heap = slots[bits := length[block].bit_length()]
        slot = heapq.heappop(heap)[1] if heap and heap[0][0] < block.first else len(heap)
        heapq.heappush(heap, (block.last, slot))
        address[block] = -bits, slot
    return sorted(by_time, key=address.__getitem__)


class _Skyline:
    """The highest block at each step, as runs of steps: run `i` lasts from `_starts[i]` until the next one starts."""

    def __init__(self, last_step: int) -> None:
        self.last_step = last_step
        self._starts = [0, last_step + 1]
        self._tops: list[tuple[int, int, Dim]] = [(0, 0, 0)] * 2  # the block's first step, last step and end

    def height(self, first: int, last: int) -> Dim:
        """Where the highest block of these steps ends. One that is partly hidden by another cannot be the highest."""
        ends = []
        for i in range(bisect.bisect(self._starts, first) - 1, bisect.bisect(self._starts, last)):
            born, dies, end = self._tops[i]
            if self._starts[i] <= max(born, first) and self._starts[i + 1] > min(dies, last):
                ends.append(end)
        return maximum(0, *ends)

    def add(self, block: Block, end: Dim) -> None:
        runs = slice(bisect.bisect_left(self._starts, block.first), bisect.bisect(self._starts, block.last + 1))
        self._tops[runs] = (block.first, block.last, end), self._tops[runs.stop - 1]
        self._starts[runs] = block.first, block.last + 1
