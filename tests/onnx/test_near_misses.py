"""Graphs that a rewrite nearly fits. Each must give the answer of its ops as they are written."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from tests.onnx.graphs import parsed, portable_ops, reference_session, saved

_rng = np.random.default_rng(5)
NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "four": 4, "six": 6, "seven": 7, "k41": 41}
NUMBERS |= {"k255": 255, "tenth": 0.1, "ten": 10, "nearly_one": 1.000001, "eps": 1e-8, "big": 1e9, "magic": 12582912}
NUMBERS |= {"huge": 1e30, "tiny": 1e-30, "root2": 1.4142135, "slope": 0.7978846, "cubic": 0.044715, "never": np.inf}
ARRAYS = {
    "prior": [0, 1, 5, 2],
    "mean": [0, 1000, 1.7e9, 1],
    "std": [1, 1e-8, 3600, 1e-6],
    "uneven": [1, 1e-36, 1, 1],
    "column": [[1], [2], [3]],
    "identity": np.eye(4),
    "ones": np.ones((4, 4)),
    "dense": _rng.normal(size=(4, 4)),
    "faint": _rng.normal(size=(4, 4)) * 1e-12,
    "mix": _rng.normal(size=(4, 4, 1, 1)),
    "narrow": _rng.normal(size=(2, 4, 1, 1)),
    "grouped": _rng.normal(size=(4, 2, 1, 1)),
    "window": _rng.normal(size=(4, 4, 3, 3)),
    "copy": np.eye(4).reshape(4, 4, 1, 1),
    "sums": np.ones((4, 4, 1, 1)),
    "offsets": np.full(4, -1e6),
    "doubling": [1, 1, 2, 2],
    "planes": _rng.normal(size=(4, 1, 1)),
}
CONSTANTS = {name: np.float32(value) for name, value in (NUMBERS | ARRAYS).items()}
CONSTANTS |= {"rim": [0, 0, 1, 1, 0, 0, 1, 1], "more_channels": [0, 1, 0, 0, 0, -1, 0, 0], "pairs": [-1, 2]}

NORMAL = _rng.normal(scale=2, size=(3, 4))
WHOLE = np.arange(1, 257).reshape(-1, 4)
MASK = [[1, 1, 0, 1]]
FEATURES = [[1, 1000, 1.7e9, 1], [-2, 1000, 1.7e9 + 1280, 1 + 2**-20]]
SPECIAL = [[-0.0, 0, -np.inf, np.inf], [np.nan, 4, -4, 1]]
IMAGE = _rng.normal(size=(2, 4, 4, 4))
WHOLE_IMAGE = np.arange(128).reshape(2, 4, 4, 4) % 16

# Each is an input, and the ops from x to y.
EXACT = {
    "quotient before a floor": (41 * WHOLE, "d = Div(x, k41) y = Floor(d)"),
    "quotient before a ceiling": (7 * WHOLE, "d = Div(x, seven) y = Ceil(d)"),
    "quotient before a cast": (41 * WHOLE, "d = Div(x, k41) i = Cast<to=7>(d) y = Cast<to=1>(i)"),
    "quotient before rounding": (41 * WHOLE + 20.5, "d = Div(x, k41) y = Round(d)"),
    "quotient as an output": (41 * WHOLE, "y = Div(x, k41)"),
    "quotient before sums": (41 * WHOLE, "d = Div(x, k41) s = MatMul(d, identity) y = Floor(s)"),
    "quotient of sums": (41 * WHOLE, "s = MatMul(x, ones) d = Div(s, k41) y = Floor(d)"),
    "rounded quotient of sums": (41 * WHOLE + 5.125, "s = MatMul(x, ones) d = Div(s, k41) y = Round(d)"),
    "quotient of a clipped layer": (
        1e3 * NORMAL,
        "s = MatMul(x, dense) c = Clip(s, zero, k41) d = Div(c, k41) y = Floor(d)",
    ),
    "quotient that leaves a branch": (
        41 * WHOLE,
        "top = ReduceMax<keepdims=0>(x) go = Greater(top, zero) d = If(go) <"
        "then_branch = a () => (float[n,4] p) { s = MatMul(x, ones) p = Div(s, k41) }, "
        "else_branch = b () => (float[n,4] q) { q = Identity(x) }> y = Floor(d)",
    ),
    "factors that undo each other": (WHOLE / 7, "a = Mul(x, tenth) y = Mul(a, ten)"),
    "a factor near one": (WHOLE, "y = Mul(x, nearly_one)"),
    "factors that overflow": (1e10 * WHOLE, "a = Mul(x, huge) y = Mul(a, tiny)"),
    "factors whose product overflows": (1e-30 * WHOLE, "a = Mul(x, huge) y = Mul(a, huge)"),
    "a magic number": (NORMAL, "a = Add(x, magic) y = Sub(a, magic)"),
    "a magic number after a layer": (NORMAL, "s = MatMul(x, dense) a = Add(s, magic) y = Sub(a, magic)"),
    "a magic number after sums": (NORMAL, "s = MatMul(x, ones) a = Add(s, magic) y = Sub(a, magic)"),
    "adding zero": (SPECIAL, "a = Add(x, zero) y = Div(one, a)"),
    "subtracting zero": (SPECIAL, "a = Sub(x, zero) y = Div(one, a)"),
    "multiplying by zero": (SPECIAL, "a = Mul(x, zero) y = Div(one, a)"),
    "a power of a half": (SPECIAL, "a = Pow(x, half) y = Div(one, a)"),
    "a number over x": (WHOLE, "y = Div(four, x)"),
    "a number less x": (WHOLE, "y = Sub(zero, x)"),
    "hard swish before a floor": (
        WHOLE / 8,
        "a = Add(x, three) g = Clip(a, zero, six) p = Mul(x, g) h = Div(p, six) s = Mul(h, k255) y = Floor(s)",
    ),
}
CENTRED = "m = ReduceMean<axes=[-1]>(x) c = Sub(x, m)"
CUBIC = "c = Pow(x, {}) d = Mul(c, cubic) s = Add(x, d) a = Mul(s, slope) t = Tanh(a) g = Add(t, one) y = Mul(x, g)"
CLOSE = {
    "a mask times a large number": (MASK, "a = Sub(x, one) b = Mul(a, big) c = Add(b, prior) y = Softmax(c)"),
    "a gate times a large number": (
        100 * NORMAL,
        "s = MatMul(x, dense) g = Clip(s, zero, one) a = Sub(g, one) b = Mul(a, big) y = Add(b, prior)",
    ),
    "a guard": ([[1, 2, 3, 1]], "a = Sub(x, one) b = Add(a, eps) y = Log(b)"),
    "a guard after sums": ([[1, 2, 3, 1]], "s = MatMul(x, identity) a = Sub(s, one) b = Add(a, eps) y = Log(b)"),
    "a guard on sums that cancel": ([[1, -1, 3, -3]], "s = MatMul(x, ones) a = Add(s, eps) y = Log(a)"),
    "the edge of a domain": ([[255, 0, 51, 255]], "a = Div(x, k255) b = Mul(a, two) c = Sub(b, one) y = Acos(c)"),
    "standardising": (FEATURES, "c = Sub(x, mean) s = Div(c, std) y = MatMul(s, dense)"),
    "centring near one": (1 + NORMAL / 1e5, "c = Sub(x, one) s = Mul(c, big) y = MatMul(s, dense)"),
    "weights that would underflow": (1e30 * NORMAL, "a = Mul(x, tiny) y = MatMul(a, faint)"),
    "weights that would overflow": (1e-30 * NORMAL, "s = MatMul(x, dense) a = Mul(s, huge) y = Mul(a, huge)"),
    "one feature of another size": (NORMAL * [1, 1e36, 1, 1], "a = Mul(x, uneven) y = MatMul(a, faint)"),
    "a scale along the rows": (NORMAL, "s = MatMul(x, dense) y = Mul(s, column)"),
    "a scale that is shared": (NORMAL, "a = Mul(x, three) s = MatMul(a, dense) y = Add(s, a)"),
    "an infinite shift": (NORMAL, "s = MatMul(x, dense) y = Sub(s, never)"),
    "a number over a layer": (NORMAL, "s = MatMul(x, dense) y = Div(three, s)"),
    "a reshape that cuts the channels": (NORMAL[:2], "s = MatMul(x, dense) r = Reshape(s, pairs) y = Softmax(r)"),
    "silu of another value": (NORMAL, "a = Mul(x, nearly_one) g = Sigmoid(a) y = Mul(x, g)"),
    "x over its sigmoid": (NORMAL, "g = Sigmoid(x) y = Div(x, g)"),
    "silu whose gate is shared": (NORMAL, "g = Sigmoid(x) p = Mul(x, g) y = Add(p, g)"),
    "silu between huge factors": (1e-25 * NORMAL, "g = Sigmoid(x) a = Mul(x, huge) b = Mul(g, huge) y = Mul(a, b)"),
    "mish without its softplus": (NORMAL, "s = Relu(x) g = Tanh(s) y = Mul(x, g)"),
    "hard swish with another top": (NORMAL, "a = Add(x, three) g = Clip(a, zero, four) p = Mul(x, g) y = Div(p, six)"),
    "hard swish with another floor": (NORMAL, "a = Add(x, three) g = Clip(a, one, six) p = Mul(x, g) y = Div(p, six)"),
    "hard swish with another divisor": (
        NORMAL,
        "a = Add(x, three) g = Clip(a, zero, six) p = Mul(x, g) y = Div(p, seven)",
    ),
    "gelu with another offset": (NORMAL, "a = Div(x, root2) e = Erf(a) g = Add(e, two) y = Mul(x, g)"),
    "gelu with a square": (NORMAL, CUBIC.format("two")),
    "gelu without its half": (NORMAL, CUBIC.format("three")),
    "a norm by the variance": (
        NORMAL,
        f"{CENTRED} s = Mul(c, c) v = ReduceMean<axes=[-1]>(s) e = Add(v, one) y = Div(c, e)",
    ),
    "a norm of what is not centred": (
        NORMAL,
        f"{CENTRED} s = Mul(c, c) v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) r = Sqrt(e) y = Div(x, r)",
    ),
    "a norm by a sum": (NORMAL, "s = Mul(x, x) v = ReduceSum(s) e = Add(v, eps) r = Sqrt(e) y = Div(x, r)"),
    "a norm with a vector under the root": (
        NORMAL,
        "s = Mul(x, x) v = ReduceMean<axes=[-1]>(s) e = Add(v, prior) r = Sqrt(e) y = Div(x, r)",
    ),
    "a norm by another power": (
        NORMAL,
        "s = Mul(x, x) v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) r = Pow(e, half) y = Mul(x, r)",
    ),
    "a norm's weights along the rows": (NORMAL, "n = LayerNormalization(x, prior) y = Mul(n, column)"),
    "a scale before a convolution without a bias": (255 * IMAGE, "s = Div(x, k255) y = Conv(s, window)"),
    "a scale before groups": (IMAGE, "s = Mul(x, planes) y = Conv<group=2>(s, grouped)"),
    "a scale along the columns": (IMAGE, "c = Conv(x, mix) y = Mul(c, prior)"),
    "a shift before padding": (
        IMAGE,
        "c = Conv(x, mix) r = Relu(c) a = Add(r, one) y = Conv<pads=[1,1,1,1]>(a, window)",
    ),
    "padding with another number": (IMAGE, "p = Pad(x, rim, one) y = Conv(p, window)"),
    "padding by reflection": (IMAGE, 'p = Pad<mode="reflect">(x, rim) y = Conv(p, window)'),
    "padding the channels": (IMAGE, "p = Pad(x, more_channels) y = Conv(p, window)"),
    "a convolution's bias before padding": (IMAGE, "c = Conv(x, mix, prior) y = Conv<pads=[1,1,1,1]>(c, window)"),
    "a convolution that takes off an offset": (1e6 + IMAGE, "c = Conv(x, copy, offsets) y = Conv(c, mix)"),
    "a mean after taking off an offset": (1e6 + IMAGE, "c = Conv(x, copy, offsets) y = GlobalAveragePool(c)"),
    "a maximum after mixing": (IMAGE, "c = Conv(x, mix) y = GlobalMaxPool(c)"),
    "a mean after a strided mix": (IMAGE, "c = Conv<strides=[2,2]>(x, mix) y = GlobalAveragePool(c)"),
    "a padded mix after enlarging": (IMAGE, 'r = Resize(x, "", doubling) y = Conv<pads=[1,1,1,1]>(r, narrow)'),
    "sums after enlarging": (WHOLE_IMAGE, 'r = Resize<mode="linear">(x, "", doubling) c = Conv(r, sums) y = Floor(c)'),
    "a gate on another value": (IMAGE, "c = Conv(x, mix) g = GlobalAveragePool(x) p = Mul(x, g) y = Add(c, p)"),
    "a gate on infinities": (np.full((1, 4, 2, 2), np.inf), "g = Neg(planes) t = Tanh(g) p = Mul(x, t) y = Add(x, p)"),
    "a squeeze over the rows alone": (
        IMAGE,
        "c = Conv(x, mix) m = ReduceMean<axes=[2]>(c) s = Conv(m, mix) r = Relu(s) e = Conv(r, mix) y = Mul(c, e)",
    ),
}


def written(folder, shape, body):
    port = f"float[{','.join(map(str, ['n', *shape[1:]]))}] x"
    return saved(parsed(f"({port}) => (float y) {{ {body} }}", opset=17, **CONSTANTS), folder)


def answers(folder, target, x, body):
    x = np.float32(x)
    path = written(folder, x.shape, body)
    return lite.load(path, target=target).run(x)[0], reference_session(path).run(None, {"x": x})[0]


@pytest.mark.parametrize(("x", "body"), EXACT.values(), ids=EXACT)
def test_exact_arithmetic_stays_exact(tmp_path, sweep_target, x, body):
    np.testing.assert_array_equal(*answers(tmp_path, sweep_target, x, body))


@pytest.mark.parametrize(("x", "body"), CLOSE.values(), ids=CLOSE)
def test_a_near_miss_keeps_its_answer(tmp_path, sweep_target, x, body):
    actual, expected = answers(tmp_path, sweep_target, x, body)
    typical = np.quantile(np.abs(expected[np.isfinite(expected)]).tolist() or [0], 0.25)
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-4 * typical)


def test_constants_that_fail_in_a_branch_fail_only_if_it_is_taken(tmp_path):
    graph = """(float[4] x, bool go) => (float y) { y = If(go) <
        then_branch = a () => (float[4] p) { missing = Gather(prior, far) p = Add(x, missing) },
        else_branch = b () => (float[4] q) { q = Neg(x) }> }"""
    predictor, x = (
        lite.load(saved(parsed(graph, prior=CONSTANTS["prior"], far=[9, 0, 1, 2]), tmp_path)),
        np.ones(4, np.float32),
    )
    assert predictor.run(x, np.array(False))[0].tolist() == [-1] * 4
    with pytest.raises(lite.InputError, match="out of range"):
        predictor.run(x, np.array(True))


FOLDS = {
    "a scale before a layer": ("d = Div(x, k255) y = MatMul(d, dense)", {"fc": 1}),
    "a quotient after a layer": ("s = MatMul(x, dense) d = Div(s, k41) y = Add(d, prior)", {"fc": 1}),
    "a deviation, but not a mean": (
        "c = Sub(x, prior) s = Div(c, three) y = MatMul(s, dense)",
        {"elementwise_sub": 1, "fc": 1},
    ),
    "a quotient two layers before a floor": (
        "d = Div(x, k41) s = MatMul(d, dense) r = Relu(s) t = MatMul(r, dense) y = Floor(t)",
        {"fc": 2, "relu": 1, "floor": 1},
    ),
    "a quantiser's scale": ("s = MatMul(x, dense) d = Div(s, tenth) y = Round(d)", {"fc": 1, "round": 1}),
    "a power of two": ("d = Div(x, four) y = Floor(d)", {"elementwise_mul": 1, "floor": 1}),
    "a root spelt as a power": (
        "s = Mul(x, x) v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) r = Pow(e, half) y = Div(x, r)",
        {"rms_norm": 1},
    ),
}


@pytest.mark.parametrize(("body", "ops"), FOLDS.values(), ids=FOLDS)
def test_what_is_safe_still_folds(tmp_path, body, ops):
    assert portable_ops(written(tmp_path, NORMAL.shape, body)) == ops
    assert_allclose(*answers(tmp_path, "cpu", NORMAL, body), atol=1e-5)


def test_batch_norm_takes_a_large_mean_off_first(tmp_path, sweep_target):
    x = np.float32(FEATURES)
    predictor = lite.load(
        written(tmp_path, x.shape, "y = BatchNormalization(x, prior, prior, mean, std)"), target=sweep_target
    )
    mean, variance, prior = (CONSTANTS[name].astype(np.float64) for name in ("mean", "std", "prior"))
    assert_allclose(predictor.run(x)[0], (x - mean) / np.sqrt(variance + 1e-5) * prior + prior, rtol=1e-5)
