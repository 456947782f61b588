"""Fused attention treats masked, NaN, infinite and huge values as the ops that it stands for do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import lite_core as lite
from tests.graphs import ops_of
from tests.onnx.graphs import check, parsed, portable_ops, saved

LOWEST = np.finfo(np.float32).min
PORTS = "float[n,2,t,8] q, float[n,2,s,8] k, float[n,2,s,8] v, bool[n,1,t,s] seen, float[n,1,1,s] bias"
SCORES = "kt = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, kt) x = Div(p, three)"
SUM = "w = Softmax(m) y = MatMul(w, v)"
GUARDED_SUM = "w = Softmax(m) bad = IsNaN(w) g = Where(bad, zero, w) y = MatMul(g, v)"

# The ops from the scores x to the masked scores m, and what they mean.
MASKINGS = {
    "select": ("m = Where(seen, x, fill)", lambda x, seen, bias, fill: np.where(seen, x, fill)),
    "inverse select": ("u = Not(seen) m = Where(u, fill, x)", lambda x, seen, bias, fill: np.where(seen, x, fill)),
    "addition": ("f = Where(seen, zero, fill) m = Add(x, f)", lambda x, seen, bias, fill: x + np.where(seen, 0, fill)),
    "select, then add": (
        "c = Where(seen, x, fill) m = Add(c, bias)",
        lambda x, seen, bias, fill: np.where(seen, x, fill) + bias,
    ),
    "add, then select": (
        "c = Add(x, bias) m = Where(seen, c, fill)",
        lambda x, seen, bias, fill: np.where(seen, x + bias, fill),
    ),
    "two selects": (
        "c = Where(seen, x, fill) u = Less(bias, zero) m = Where(u, bias, c)",
        lambda x, seen, bias, fill: np.where(bias < 0, bias, np.where(seen, x, fill)),
    ),
}


def written(folder, body, fill=LOWEST):
    numbers = {"three": np.float32(3), "zero": np.float32(0), "fill": np.float32(fill)}
    return saved(parsed(f"({PORTS}) => (float y) {{ {body} }}", **numbers), folder)


def operands(rng, keys):
    """Causal, and padded on the left by more than a block of keys. The first query sees nothing."""
    q, k, v = (rng.standard_normal((4, 2, length, 8), np.float32) for length in (4, keys, keys))
    padding = keys - 3
    seen = (np.arange(keys) >= padding) & (np.arange(keys) < padding + np.arange(4)[:, None])
    bias = rng.standard_normal((4, 1, 1, keys), np.float32)
    return [q, k, v, np.tile(seen, (4, 1, 1, 1)), bias]


def spoilt(rng, keys):
    q, k, v, seen, bias = operands(rng, keys)
    k[0, 0, 0], k[0, 1, 1, 0] = np.nan, np.inf  # in the padding
    k[1, 0, -1], q[1, 1, 0], q[1, 1, 2] = (
        np.nan,
        np.nan,
        np.nan,
    )  # in a key that only the last query sees, and in queries
    v[2, 0, 0, 0], v[2, 1, 0, 1] = np.nan, np.inf  # zero times these is NaN
    bias[3, ..., 0] = np.nan
    return [q, k, v, seen, bias]


def meaning(masking, fill, is_guarded, q, k, v, seen, bias):
    """In NumPy, since ONNX Runtime's softmax loses a NaN on some processors."""
    with np.errstate(all="ignore"):
        weights = special.softmax(MASKINGS[masking][1](q @ k.mT / 3, seen, bias, np.float32(fill)), -1)
        return (np.where(np.isnan(weights), 0, weights) if is_guarded else weights) @ v


@pytest.mark.parametrize(("fill", "is_guarded"), [(LOWEST, False), (-np.inf, False), (-np.inf, True), (-30, False)])
@pytest.mark.parametrize("masking", MASKINGS)
def test_a_mask_hides_just_what_its_ops_hide(tmp_path, rng, sweep_target, masking, fill, is_guarded):
    path = written(tmp_path, f"{SCORES} {MASKINGS[masking][0]} {GUARDED_SUM if is_guarded else SUM}", fill)
    predictor = lite.load(path, target=sweep_target, strict=True)
    assert [op for op in ops_of(predictor) if op.endswith(("attention", "softmax", "matmul"))] in (
        ["attention"],
        ["strided_attention"],
    )
    for keys in (5, 150):
        inputs = spoilt(rng, keys)
        assert_allclose(predictor.run(*inputs)[0], meaning(masking, fill, is_guarded, *inputs), atol=2e-5)


def test_huge_values_in_the_padding_reach_no_query_that_sees_a_key(tmp_path, rng, sweep_target):
    inputs = operands(rng, 300)
    inputs[2][:, :, :297] = 3e38
    [y] = lite.load(written(tmp_path, f"{SCORES} {MASKINGS['select'][0]} {SUM}"), target=sweep_target).run(*inputs)
    assert_allclose(y[:, :, 1:], meaning("select", LOWEST, False, *inputs)[:, :, 1:], atol=2e-5)


NEAR_MISSES = {
    "softmax over the queries": f"{SCORES} m = Where(seen, x, fill) w = Softmax<axis=2>(m) y = MatMul(w, v)",
    "log softmax": f"{SCORES} w = LogSoftmax(x) y = MatMul(w, v)",
    "scaled after the mask": f"{SCORES} c = Where(seen, x, three) m = Div(c, three) {SUM}",
    "scores divide a number": f"{SCORES} e = Exp(x) m = Div(three, e) {SUM}",
    "scores added to themselves": f"{SCORES} m = Add(x, x) {SUM}",
    "scores on both sides of the select": f"{SCORES} m = Where(seen, x, x) {SUM}",
    "mask made of the scores": f"{SCORES} u = Less(x, zero) m = Where(u, fill, x) {SUM}",
    "mask multiplies": f"{SCORES} m = Mul(x, bias) {SUM}",
    "mask is subtracted": f"{SCORES} m = Sub(x, bias) {SUM}",
    "weights are used twice": f"{SCORES} w = Softmax(x) a = MatMul(w, v) b = MatMul(w, k) y = Add(a, b)",
    "weights are masked": f"{SCORES} w = Softmax(x) g = Where(seen, w, zero) y = MatMul(g, v)",
    "guard gives another number": f"{SCORES} w = Softmax(x) bad = IsNaN(w) g = Where(bad, three, w) y = MatMul(g, v)",
    "guard is the other way round": f"{SCORES} w = Softmax(x) bad = IsNaN(w) g = Where(bad, w, zero) y = MatMul(g, v)",
}


@pytest.mark.parametrize("body", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_what_is_nearly_attention_keeps_its_meaning(tmp_path, rng, body):
    path = written(tmp_path, body)
    assert not portable_ops(path)["attention"]
    check(path, operands(rng, 5), tolerance=1e-4)
