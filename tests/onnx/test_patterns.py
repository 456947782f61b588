"""What exporters spell out becomes one op, what only looks like it does not, and both give the same answers."""

import numpy as np
import pytest

import lite_core as lite
from tests.onnx.graphs import check, parsed, portable_ops, saved

NUMBERS = {"one": 1, "two": 2, "three": 3, "six": 6, "zero": 0, "half": 0.5, "eps": 1e-5, "root2": 1.4142135}
NUMBERS |= {"slope": 0.7978846, "cubic": 0.044715, "minus_half": -0.5, "lowest": -3.4028235e38, "never": -np.inf}
GEMM_TAIL = "m = Gemm(r, w, bias) s = Shape(x) u = Reshape(m, s)"
CENTRED = "m = ReduceMean<axes=[{0}]>(x) c = Sub(x, m) s = Pow(c, two) v = ReduceMean<axes=[{0}]>(s) e = Add(v, eps)"
MEAN_SQUARE = "s = Mul(x, x) v = ReduceMean<axes=[-1]>(s) e = Add(v, eps)"

SPELLINGS = {
    "gelu": [
        "a = Div(x, root2) e = Erf(a) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)",
        "h = Mul(half, x) a = Div(x, root2) e = Erf(a) g = Add(one, e) y = Mul(h, g)",
        "a = Div(x, root2) e = Erf(a) g = Add(e, one) h = Mul(half, g) y = Mul(x, h)",
    ],
    "gelu_tanh": [
        "h = Mul(x, half) c = Pow(x, three) d = Mul(c, cubic) s = Add(x, d) a = Mul(s, slope) t = Tanh(a) "
        "g = Add(t, one) y = Mul(h, g)"
    ],
    "hard_swish": [
        "g = HardSigmoid<alpha=0.16666667, beta=0.5>(x) y = Mul(x, g)",
        "a = Add(x, three) g = Clip(a, zero, six) p = Mul(x, g) y = Div(p, six)",
        "a = Add(x, three) g = Clip(a, zero, six) p = Div(g, six) y = Mul(p, x)",
    ],
    "silu": ["g = Sigmoid(x) y = Mul(g, x)"],
    "layer_norm": [
        CENTRED.format(-1) + " r = Sqrt(e) n = Div(c, r) p = Mul(n, scale) y = Add(p, bias)",
        CENTRED.format("2, 3") + " r = Sqrt(e) y = Div(c, r)",
        CENTRED.format(1) + " r = Sqrt(e) y = Div(c, r)",
        CENTRED.format(-1) + " r = Sqrt(e) i = Reciprocal(r) k = Mul(i, scale) a = Mul(x, k) p = Mul(m, k) "
        "d = Sub(bias, p) y = Add(a, d)",
    ],
    "rms_norm": [
        MEAN_SQUARE + " r = Sqrt(e) i = Div(one, r) n = Mul(x, i) y = Mul(scale, n)",
        MEAN_SQUARE + " i = Pow(e, minus_half) y = Mul(x, i)",
    ],
}
LOOKALIKES = [
    "g = HardSigmoid<alpha=0.2, beta=0.5>(x) y = Mul(x, g)",
    "a = Div(x, two) e = Erf(a) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)",
    "n = Neg(x) g = Sigmoid(n) y = Mul(g, x)",
    CENTRED.format(2) + " r = Sqrt(e) y = Div(c, r)",
    "s = Mul(x, x) v = ReduceMean<axes=[-1]>(s) r = Sqrt(v) e = Add(r, eps) y = Div(x, e)",
    "m = ReduceMean<axes=[1]>(x) c = Sub(x, m) s = Mul(c, c) v = ReduceMean<axes=[3]>(s) e = Add(v, eps) "
    "r = Sqrt(e) y = Div(c, r)",
]


def written(folder, rng, inputs, body, **weights):
    numbers = {name: np.float32(value) for name, value in NUMBERS.items()}
    vectors = {name: rng.normal(size=8).astype(np.float32) for name in ("scale", "bias")}
    return saved(parsed(f"({inputs}) => (float y) {{ {body} }}", opset=17, **numbers, **vectors, **weights), folder)


def images(rng):
    return [[rng.normal(scale=3, size=(n, 4, h, 8)).astype(np.float32)] for n, h in ((2, 5), (1, 1))]


@pytest.mark.parametrize(("op", "body"), [(op, body) for op, bodies in SPELLINGS.items() for body in bodies])
def test_a_spelling_becomes_one_op(tmp_path, rng, op, body):
    path = written(tmp_path, rng, "float[n,4,h,8] x", body)
    assert {name: n for name, n in portable_ops(path).items() if name not in ("reshape", "transpose")} == {op: 1}
    check(path, *images(rng))


@pytest.mark.parametrize("body", LOOKALIKES)
def test_a_lookalike_keeps_its_meaning(tmp_path, rng, body):
    check(written(tmp_path, rng, "float[n,4,h,8] x", body), *images(rng))


SCORES = "t = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, t) s = Div(p, two)"
JOINED = "q3 = Reshape(q, q_rows) k3 = Reshape(k, k_rows) v3 = Reshape(v, k_rows) t = Transpose<perm=[0,2,1]>(k3)"
ATTENTIONS = {
    "plain": f"{SCORES} w = Softmax(s) y = MatMul(w, v)",
    "added mask": f"{SCORES} m = Where(seen, zero, lowest) a = Add(s, m) w = Softmax(a) y = MatMul(w, v)",
    "masked_fill": f"{SCORES} z = Shape(s) n = Not(seen) e = Expand(n, z) a = Where(e, lowest, s) w = Softmax(a) "
    "y = MatMul(w, v)",
    "two masks": f"{SCORES} c = Where(seen, s, lowest) f = Cast<to=1>(seen) a = Add(f, c) w = Softmax(a) "
    "y = MatMul(w, v)",
    "scaled operands and a guard": "t = Transpose<perm=[0,1,3,2]>(k) qs = Mul(q, half) ts = Mul(t, half) "
    "s = MatMul(qs, ts) m = Where(seen, zero, never) a = Add(s, m) w = Softmax(a) n = IsNaN(w) g = Where(n, zero, w) "
    "y = MatMul(g, v)",
    "joined heads": f"{JOINED} p = MatMul(q3, t) s = Reshape(p, parted) m = Where(seen, zero, lowest) a = Add(s, m) "
    "j = Reshape(a, joined) w = Softmax(j) y = MatMul(w, v3)",
}


@pytest.mark.parametrize("body", ATTENTIONS.values(), ids=ATTENTIONS)
def test_attention_is_recognised(tmp_path, rng, body):
    shapes = {"q_rows": [-1, 3, 8], "k_rows": [-1, 5, 8], "parted": [-1, 2, 3, 5], "joined": [-1, 3, 5]}
    path = written(
        tmp_path, rng, "float[n,2,3,8] q, float[n,2,5,8] k, float[n,2,5,8] v, bool[n,1,3,5] seen", body, **shapes
    )
    ops = portable_ops(path)
    assert (ops["attention"], ops["softmax"], ops["matmul"], ops["expand"]) == (1, 0, 0, 0)
    for batch in (3, 1):
        seen = rng.random((batch, 1, 3, 5)) < 0.7
        seen[0, 0, 1] = False  # a query that sees no key
        check(path, [*(rng.normal(size=(batch, 2, length, 8)).astype(np.float32) for length in (3, 5, 5)), seen])


@pytest.mark.parametrize(
    ("keys", "values", "is_attention"), [("n,1", "n,1", True), ("n,1", "n,2", False), ("n,2", "n,1", False)]
)
def test_keys_that_heads_share_are_not_copied(tmp_path, rng, keys, values, is_attention):
    inputs = f"float[n,2,3,8] q, float[{keys},5,8] k, float[{values},5,8] v"
    path = written(tmp_path, rng, inputs, ATTENTIONS["plain"])
    ops = portable_ops(path)
    assert (ops["attention"], ops["expand"]) == (is_attention, 0)
    shapes = [(2, 2, 3, 8), *((2, int(axes[-1]), 5, 8) for axes in (keys, values))]
    q, k, v = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    check(path, [q, k, v], [q, k[:1], v[:1]], [q[:1], k, v])


def test_joined_heads_may_have_a_bias_whose_length_has_another_name(tmp_path, rng):
    body = """t = Transpose<perm=[0,2,1]>(k) p = MatMul(q, t) s = Add(p, slopes) length = Shape<start=2>(s)
        parted = Concat<axis=0>(heads, length) joined = Shape(s) r = Reshape(s, parted) a = Add(r, mask)
        w = Softmax(a) j = Reshape(w, joined) y = MatMul(j, v)"""
    inputs = "float[4,3,8] q, float[4,t,8] k, float[4,t,8] v, float[4,1,u] slopes, float[2,1,3,1] mask"
    path = written(tmp_path, rng, inputs, body, heads=[2, 2, 3])
    assert portable_ops(path)["attention"] == 1
    for length in (5, 1):
        shapes = (4, 3, 8), (4, 5, 8), (4, 5, 8), (4, 1, length), (2, 1, 3, 1)
        check(path, [rng.normal(size=shape).astype(np.float32) for shape in shapes])


def test_batch_norm_folds_into_a_one_dimensional_convolution(tmp_path, rng):
    body = "c = Conv<pads=[1,1]>(x, w) n = BatchNormalization(c, scale, bias, bias, variance) r = Relu(n) y = Add(r, x)"
    weights = {"w": rng.normal(size=(8, 8, 3)).astype(np.float32), "variance": np.full(8, 2, np.float32)}
    path = written(tmp_path, rng, "float[n,8,t] x", body, **weights)
    assert portable_ops(path) == {"conv2d": 1, "relu": 1, "elementwise_add": 1, "reshape": 2}
    check(path, [rng.normal(size=(2, 8, 7)).astype(np.float32)], [rng.normal(size=(1, 8, 1)).astype(np.float32)])


def test_work_after_a_flattened_product_fuses_into_it(tmp_path, rng):
    body = f"r = Reshape(x, rows) {GEMM_TAIL} p = Mul(u, scale) a = Relu(p) y = Add(a, x)"
    path = written(tmp_path, rng, "float[n,t,8] x", body, rows=[-1, 8], w=rng.normal(size=(8, 8)).astype(np.float32))
    predictor = check(path, [rng.normal(size=(2, 5, 8)).astype(np.float32)])
    assert [placed.op for placed in predictor.placement if placed.op != "reshape"] == ["fused_fc"]


PHASE = """slope = Div(y, x)
    bare = Atan(slope)
    above = Greater(y, zero)
    up = Add(bare, pi)
    down = Sub(bare, pi)
    behind = Where(above, up, down)
    left = Less(x, zero)
    angle = Where(left, behind, bare)"""
ANGLES = {"zero": np.float32(0), "pi": np.float32(np.pi)}


def test_an_exporters_atan2_is_taken_literally_on_the_axes(tmp_path):
    path = saved(parsed(f"(float[n] y, float[n] x) => (float angle) {{ {PHASE} }}", **ANGLES), tmp_path)
    points = np.array([[0, 1, 1, -1, -1, 2, 0, 0, np.nan], [0, 1, -1, -1, 1, 0, 3, -3, 0]], np.float32)
    check(path, list(points), strict=True)


def test_a_bin_that_cancels_exactly_has_a_phase(tmp_path):
    body = f"bins = DFT<onesided=1>(signal) x = Gather<axis=2>(bins, real) y = Gather<axis=2>(bins, imaginary) {PHASE}"
    model = parsed(f"(float[1,6,1] signal) => (float angle) {{ {body} }}", real=0, imaginary=1, **ANGLES)
    signal = np.float32([3, 1, 2, 5, 4, 3])  # its alternating sum, the last bin, is zero
    [angle] = lite.load(saved(model, tmp_path)).run(signal.reshape(1, 6, 1))
    np.testing.assert_allclose(angle[0], [*np.angle(np.fft.rfft(signal))[:3], 0], atol=1e-6)
