"""Open sizes mean what plain integers mean."""

import functools
import itertools
import operator
import random

import numpy as np
import pytest

import lite_core as lite
from lite_core import sizes
from lite_core.sizes.evaluate import compile_sizes, evaluate, symbols_of, tracing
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


def test_a_long_sum_has_the_value_that_integers_give():
    symbols, values = [sizes.symbol(f"s{i}") for i in range(1500)], [i * i % 17 for i in range(1500)]
    total = functools.reduce(operator.add, (6 * symbol - 2 for symbol in symbols))
    expected = sum(6 * value - 2 for value in values)
    results = [total, total // 4, -total - symbols[0], sizes.maximum(*symbols)]
    assert compile_sizes(symbols, results)(*values) == [expected, expected // 4, -expected - values[0], 16]
    assert symbols_of([total]) == set(symbols)
    assert total % 2 == 0


def test_a_size_may_be_halved_any_number_of_times():
    def halved(size):
        return functools.reduce(lambda size, _: (size + 3) // 2, range(300), size)

    assert [evaluate(halved(h), {h: value}) for value in (0, 1, 9, 2**40)] == list(map(halved, (0, 1, 9, 2**40)))


@pytest.mark.parametrize("is_inherited", [False, True])
def test_deep_sizes_keep_their_guards_and_definitions(is_inherited):
    def deep(size):
        return functools.reduce(lambda size, i: (size * 3 // 2 + i % 2) * 2 // 3, range(200), size)

    offset = sizes.symbol("offset")
    guards, definitions = {sizes.less(deep(w), 50): True}, {offset: 2 * deep(w)}
    function = compile_sizes([h, w], [deep(h) + offset], guards, definitions, [deep(h)] * is_inherited)
    for height, width in itertools.product((0, 7, 1000), (3, 8, 500)):
        assert function(height, width) == ([deep(height) + 2 * deep(width)] if deep(width) < 50 else None)
        assert evaluate(deep(h) * w, {h: height, w: width}) == deep(height) * width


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
