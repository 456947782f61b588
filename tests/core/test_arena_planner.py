"""The arena's offsets hold for every shape, and waste little."""

import itertools
import random

import pytest

from lite_core import sizes
from lite_core.runtime.arena_planner import Block, plan_arena
from lite_core.sizes.evaluate import compile_sizes, evaluate

n, h, w = SYMBOLS = [sizes.symbol(name) for name in "nhw"]


def block(nbytes, first, last):
    return Block(sizes.symbol("offset"), nbytes, first, last)


@pytest.mark.parametrize(("count", "lifetimes"), [(30, [0, 1, 1, 2, 9]), (150, [0, 1, 60, 150])], ids=["few", "many"])
@pytest.mark.parametrize("seed", range(5))
def test_blocks_alive_together_never_overlap_at_other_shapes(seed, count, lifetimes):
    rng, lengths = random.Random(seed), [n * h * w, h * h, 7 * w, 100, n * (h // 2)]
    blocks = [block(rng.choice(lengths) * rng.randint(1, 9), i, i + rng.choice(lifetimes)) for i in range(count)]
    offsets, total = plan_arena(blocks, {n: 1, h: 20, w: 30}, alignment=64)
    layout = compile_sizes(SYMBOLS, [total, *(b.offset for b in blocks), *(b.nbytes for b in blocks)], {}, offsets)
    for shape in [(1, 20, 30), (0, 1, 1), (9, 2, 500), (1, 300, 1)]:
        arena, *numbers = layout(*shape)
        spans = {b: (start, start + length) for b, start, length in zip(blocks, numbers, numbers[count:])}
        assert all(start % 64 == 0 and end <= arena for start, end in spans.values())
        for a, b in itertools.combinations(blocks, 2):
            assert a.last < b.first or spans[a][1] <= spans[b][0] or spans[b][1] <= spans[a][0]


@pytest.mark.parametrize("alive", [2, 100])
def test_a_chain_of_equal_blocks_needs_room_only_for_those_alive_together(alive):
    blocks = [block(64 * h, step, step + alive - 1) for step in range(400)]
    assert evaluate(plan_arena(blocks, {h: 3}, alignment=64)[1], {h: 1000}) == alive * 64 * 1000


def test_temporaries_share_room_beside_results_that_are_all_kept():
    kept = [block(64 * h, 2 * step + 1, 600) for step in range(300)]
    temporaries = [block(256 * h, 2 * step, 2 * step + 1) for step in range(300)]
    assert evaluate(plan_arena(kept + temporaries, {h: 3}, alignment=64)[1], {h: 10}) == (300 * 64 + 256) * 10
