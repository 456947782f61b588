"""Operators that draw random numbers: their distributions, and what a seed fixes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special

import lite_core as lite
from tests.onnx.graphs import check, parsed, saved


def loaded(folder, graph, target="cpu", **weights):
    return lite.load(saved(parsed(graph, **weights), folder), target=target)


def test_random_numbers_are_fresh_on_each_run_and_repeat_with_a_seed(tmp_path):
    model = parsed("""(float[n] x) => (float normal, float uniform) {
        normal = RandomNormalLike<mean=3.0, scale=2.0, seed=1.0>(x)
        uniform = RandomUniform<shape=[4000], low=-1.0, high=5.0>()
    }""")
    x, path = np.zeros(4000, np.float32), saved(model, tmp_path)
    predictor = lite.load(path)
    (normal, uniform), later, again = predictor.run(x), predictor.run(x), lite.load(path).run(x)
    np.testing.assert_allclose([normal.mean(), normal.std(), uniform.min(), uniform.max()], [3, 2, -1, 5], atol=0.15)
    assert (normal == again[0]).all()
    assert (normal != later[0]).any() and (uniform != later[1]).any()


def test_a_seed_gives_one_stream_across_shapes_and_threads(tmp_path, target):
    graph = "(double[n] x) => (double y) { y = RandomUniformLike<seed=7.0>(x) }"
    [stream], predictor = loaded(tmp_path, graph, target).run(np.zeros(210)), loaded(tmp_path, graph, target)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda size: predictor.run(np.zeros(size))[0], range(1, 21)))
    np.testing.assert_array_equal(np.sort(np.concatenate(parts)), np.sort(stream))


@pytest.mark.parametrize(
    "body",
    [
        """y = Loop(five, "", x) <body = b (int64 i, bool c, float[j] old) => (bool d, float[k] new) {
            d = Identity(c)
            draws = RandomUniformLike<seed=7.0>(old)
            new = Concat<axis=0>(old, draws)
        }>""",
        """many = Tile(x, count) s = SplitToSequence(many)
        m = SequenceMap(s) <body = b (float[1] part) => (float[1] draw) { draw = RandomNormalLike<seed=7.0>(part) }>
        y = ConcatFromSequence<axis=0>(m)""",
    ],
    ids=["a growing loop", "a map"],
)
def test_a_seeded_operator_draws_anew_at_each_step(tmp_path, body):
    [y] = loaded(tmp_path, f"(float[1] x) => (float y) {{ {body} }}", five=5, count=[32]).run(np.float32([2]))
    assert len(set(y)) == 32


def test_a_seed_gives_one_stream_across_ranks(tmp_path):
    graph = "(double[] x) => (double y) { y = RandomUniformLike<seed=7.0>(x) }"
    [stream], predictor = loaded(tmp_path, graph).run(np.zeros(9)), loaded(tmp_path, graph)
    parts = [predictor.run(np.zeros(shape))[0].ravel() for shape in (2, (2, 2), 3)]
    np.testing.assert_array_equal(np.concatenate(parts), stream)


def test_narrow_uniform_numbers_stay_below_their_bound(tmp_path):
    graph = "(float16[n] x) => (float16 y, float16 sure) { y = RandomUniformLike<seed=1.0>(x) sure = Bernoulli(x) }"
    y, sure = loaded(tmp_path, graph).run(np.ones(50_000, np.float16))
    assert y.max() < 1 and sure.all()


def test_multinomial_follows_each_rows_softmax(tmp_path, target):
    graph = "(float[n,k] x) => (int64 y) { y = Multinomial<sample_size=20000, dtype=7, seed=2.0>(x) }"
    logits, predictor = np.float32([[0, 1, -np.inf, 2], [-np.inf, 900, 901, -np.inf]]), loaded(tmp_path, graph, target)
    shares = np.array([np.bincount(row, minlength=4) / len(row) for row in predictor.run(logits)[0]])
    np.testing.assert_allclose(shares, scipy.special.softmax(logits, 1), rtol=0.05)
    with pytest.raises(lite.InputError, match="no finite logit"):
        predictor.run(np.full((1, 3), np.nan, np.float32))


def test_dropout_drops_only_in_training(tmp_path):
    graph = "(float[n] x, float ratio, bool on) => (float y, bool kept) { y, kept = Dropout<seed=1>(x, ratio, on) }"
    x, ratio = np.arange(4000, dtype=np.float32), np.array(0.25, np.float32)
    predictor = check(saved(parsed(graph), tmp_path), [x, ratio, np.array(False)])
    y, kept = predictor.run(x, ratio, np.array(True))
    assert kept.mean() == pytest.approx(0.75, abs=0.03)
    np.testing.assert_allclose(y, x * kept / 0.75, rtol=1e-6)
    with pytest.raises(lite.InputError, match="its ratio must be"):
        predictor.run(x, np.array(1, np.float32), np.array(True))
