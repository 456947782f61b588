"""Laying out a run's intermediates in one arena, for every shape at once."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.sizes import Dim, Size, maximum, round_up
from lite_core.sizes.evaluate import Bindings, evaluate


class Block:
    """Commands were recorded with the symbol `offset`. Steps `first` and `last` write it first and read it last."""

    def __init__(self, offset: Size, nbytes: Dim, first: int, last: int) -> None:
        self.offset, self.nbytes, self.first, self.last = offset, nbytes, first, last


def plan_arena(blocks: Sequence[Block], example: Bindings, alignment: int) -> tuple[dict[Size, Dim], Dim]:
    """Each block's offset and the arena's size, as expressions.

    The blocks are packed for the example shape, largest first. That fixes which lies above which, and each
    offset becomes "just above those below me", which is sound for any shape and tight for similar ones.
    """
    rivals = _alive_together(blocks)
    length = {block: max(evaluate(block.nbytes, example), 1) for block in blocks}
    start: dict[Block, int] = {}
    for block in sorted(blocks, key=length.__getitem__, reverse=True):
        position = 0
        for other in sorted((rival for rival in rivals[block] if rival in start), key=start.__getitem__):
            if position + length[block] <= start[other]:
                break
            position = max(position, start[other] + length[other])
        start[block] = position

    offsets: dict[Size, Dim] = {}
    ends: dict[Block, Dim] = {}
    below: dict[Block, list[Block]] = {}
    for block in sorted(blocks, key=start.__getitem__):
        below[block] = [rival for rival in rivals[block] if rival in ends]
        offsets[block.offset] = offset = _top(below[block], below, ends)
        ends[block] = offset + round_up(block.nbytes, alignment)
    return offsets, _top(blocks, below, ends)


def _alive_together(blocks: Sequence[Block]) -> dict[Block, list[Block]]:
    rivals: dict[Block, list[Block]] = {}
    alive: list[Block] = []
    for block in sorted(blocks, key=lambda block: block.first):
        alive = [other for other in alive if other.last >= block.first]
        rivals[block] = list(alive)
        for other in alive:
            rivals[other].append(block)
        alive.append(block)
    return rivals


def _top(blocks: Sequence[Block], below: dict[Block, list[Block]], ends: dict[Block, Dim]) -> Dim:
    covered = {lower for block in blocks for lower in below[block]}
    return maximum(0, *dict.fromkeys(ends[block] for block in blocks if block not in covered))
