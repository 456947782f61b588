"""Open sizes mean what plain integers mean, and the arena's offsets hold for every shape."""

import functools
import itertools
import operator
import random

import numpy as np
import pytest

import lite_core as lite
from lite_core import sizes
from lite_core.runtime.arena_planner import Block, plan_arena
from lite_core.sizes.evaluate import compile_sizes, evaluate, tracing
from tests.graphs import floats, model_of

n, h, w = SYMBOLS = [sizes.symbol(name) for name in "nhw"]

OPERATIONS = [
    *((function, function) for function in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (sizes.maximum, max),
    (sizes.minimum, min),
    (sizes.less, lambda a, b: int(a < b)),
    (sizes.equal, lambda a, b: int(a == b)),
    (lambda a, b: sizes.select(sizes.less(a, 3), b, a), lambda a, b: b if a < 3 else a),
]


@pytest.mark.parametrize("seed", range(20))
def test_random_expressions_have_the_value_that_integers_give(seed):
    rng = random.Random(seed)
    for _ in range(30):
        values = [rng.randrange(12) for _ in SYMBOLS]
        pool = [*zip(SYMBOLS, values), *((c, c) for c in (-3, 1, 2, 4, 6))]
        while len(pool) < 24:
            (symbolic, plain), (a, a_value), (b, b_value) = rng.choice(OPERATIONS), *rng.choices(pool, k=2)
            if b_value != 0 or plain not in (operator.floordiv, operator.mod):
                pool.append((symbolic(a, b), plain(a_value, b_value)))
        expressions, expected = map(list, zip(*pool))
        assert compile_sizes(SYMBOLS, expressions)(*values) == expected
        assert [evaluate(size, dict(zip(SYMBOLS, values))) for size in expressions] == expected


def test_sizes_that_are_plainly_equal_are_one_object():
    assert ((h + 1) // 2 + 1) // 2 is (h + 3) // 4
    assert (2 * h + 2) * w is w * (h + 1) * 2
    assert n * 24 * (h // 2 + 1) * w // (n * w * (h // 2 + 1)) == 24
    assert sizes.maximum(h, 0) is h


def test_a_comparison_while_recording_leaves_a_guard():
    with tracing({h: 10}) as guards:
        doubled = 2 * h if h > 4 else h
    function = compile_sizes([h], [doubled], guards)
    assert (function(5), function(4)) == ([10], None)


def test_ordering_open_sizes_at_load_is_an_error():
    assert h != w
    with pytest.raises(lite.ShapeError, match="depends on the input"):
        _ = h < w


@pytest.mark.parametrize("seed", range(10))
def test_blocks_alive_together_never_overlap_at_other_shapes(seed):
    rng = random.Random(seed)
    blocks = []
    for step in range(30):
        nbytes = rng.choice([n * h * w, h * h, 7 * w, 100, n * (h // 2)]) * rng.randint(1, 9)
        blocks.append(Block(sizes.symbol("offset"), nbytes, step, step + rng.choice([0, 1, 1, 2, 9])))
    offsets, total = plan_arena(blocks, {n: 1, h: 20, w: 30}, alignment=64)
    layout = compile_sizes(SYMBOLS, [total, *(b.offset for b in blocks), *(b.nbytes for b in blocks)], {}, offsets)
    for shape in [(1, 20, 30), (0, 1, 1), (9, 2, 500), (1, 300, 1)]:
        arena, *numbers = layout(*shape)
        spans = {block: (start, start + length) for block, start, length in zip(blocks, numbers, numbers[30:])}
        assert all(start % 64 == 0 and end <= arena for start, end in spans.values())
        for a, b in itertools.combinations(blocks, 2):
            assert a.last < b.first or spans[a][1] <= spans[b][0] or spans[b][1] <= spans[a][0]


def test_a_chain_of_equal_blocks_needs_room_for_two():
    blocks = [Block(sizes.symbol("offset"), 64 * h, step, step + 1) for step in range(20)]
    assert evaluate(plan_arena(blocks, {h: 3}, alignment=64)[1], {h: 1000}) == 2 * 64 * 1000


GROWTHS = {
    "squared": (lambda b, s: b.mul(s, s), lambda s: s * s),
    "squared, plus one": (lambda b, s: b.add(b.mul(s, s), 1), lambda s: s * s + 1),
    "scaled": (lambda b, s: b.mul(s, 3**38), lambda s: s * 3**38),
    "scaled behind a maximum": (
        lambda b, s: b.mul(b.binary("elementwise_max", s, 2), 3**38),
        lambda s: np.maximum(s, 2) * 3**38,
    ),
}


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("steps", [7, 100])
def test_a_tensor_of_sizes_that_explodes_wraps_as_data_does(growth, steps):
    grow, meaning = GROWTHS[growth]

    def network(b, x):
        return functools.reduce(lambda s, _: grow(b, s), range(steps), b.sizes([*x.shape, 3]))

    [y] = lite.Predictor(model_of(network, x=floats("n"))).run(np.ones(5, np.float32))
    assert y.tolist() == functools.reduce(lambda s, _: meaning(s), range(steps), np.int64([5, 3])).tolist()


@pytest.mark.parametrize("grow", [lambda n: n * n, lambda n: n * n + 1, lambda n: n * n // 2, lambda n: n * 2**60])
@pytest.mark.parametrize("steps", [7, 100])
def test_sizes_that_explode_meet_a_limit(grow, steps):
    def network(b, x):
        return b.expand(b.constant([1.0]), [functools.reduce(lambda n, _: grow(n), range(steps), x.shape[0])])

    with pytest.raises(lite.LimitError):
        lite.Predictor(model_of(network, x=floats("n"))).run(np.ones(5, np.float32))


def test_a_size_rounds_as_a_float_does():
    n = sizes.symbol("n")
    numbers = [0, 5, 2**24 + 1, 2**24 + 3, -(2**24) - 1, -(2**25) - 6, 2**25 - 1, 3**30]
    rounded = compile_sizes([n], [sizes.as_float(n * 44101)])
    assert [sizes.as_float(number) for number in numbers] == [int(np.float32(number)) for number in numbers]
    assert [rounded(k)[0] for k in range(370, 500)] == [int(np.float32(k * 44101)) for k in range(370, 500)]
    assert sizes.as_float(3**40, 53) == int(float(3**40))
    assert sizes.as_float(48 * n) is 48 * n
