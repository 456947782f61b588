"""A float16 model computes in float32, so nothing overflows between its inputs and its outputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from tests.onnx.graphs import check, parsed, saved

HALF = np.float16
CONSTANTS = {"big": HALF(300), "small": HALF(1e-5), "page": HALF(4096), "four": HALF(4), "last": [-1], "first": [0]}
CONSTANTS |= {"huge": np.float32(90000), "fine": np.float32(1.0001), "faint": np.full((4, 1), 1e-4, HALF)}
X = HALF([[300, -400, 0.01, 0], [250, 250, 250, 250]])

OVERFLOWS = {
    "unit vectors": "s = Mul(x, x) t = ReduceSum(s, last) r = Sqrt(t) y = Div(x, r)",
    "scores": "t = Transpose(x) s = MatMul(x, t) w = Softmax(s) y = MatMul(w, x)",
    "underflow": "a = Mul(x, small) b = Mul(a, small) c = Div(b, small) y = Div(c, small)",
    "small weights": "a = Div(x, page) b = MatMul(a, faint) y = Mul(b, page)",
    "constants": "s = Mul(big, big) u = Unsqueeze(s, first) r = Sqrt(u) y = Div(x, r)",
    "a cast constant": "c = Cast<to=10>(huge) r = Sqrt(c) y = Div(x, r)",
    "a cast operand": "f = Cast<to=1>(x) s = Mul(f, f) c = Cast<to=10>(s) y = Sqrt(c)",
    "a cast result": "s = Mul(x, x) f = Cast<to=1>(s) r = Sqrt(f) y = Cast<to=10>(r)",
    "a cast there and back": "f = Cast<to=1>(x) s = Mul(f, fine) c = Cast<to=10>(s) b = Cast<to=1>(c) d = Sub(b, f) "
    "y = Cast<to=10>(d)",
    "a constant cast there and back": "c = Cast<to=10>(fine) b = Cast<to=1>(c) d = Sub(b, fine) e = Cast<to=10>(d) "
    "y = Mul(x, e)",
}


def written(folder, body, ports="float16[n,4] x", **more):
    return saved(parsed(f"({ports}) => (float16 y) {{ {body} }}", **CONSTANTS, **more), folder)


@pytest.mark.parametrize("body", OVERFLOWS.values(), ids=OVERFLOWS)
def test_values_beyond_float16_give_onnx_runtimes_answer(tmp_path, sweep_target, body):
    check(written(tmp_path, body), [X], target=sweep_target, strict=True, tolerance=2e-3)


def test_an_output_overflows_but_not_what_is_computed_from_it(tmp_path, sweep_target):
    body = "s = Mul(x, x) t = Transpose(s) c = Concat<axis=1>(t, t) y = Sqrt(c)"
    path = saved(parsed(f"(float16[n,4] x) => (float16 s, float16 y) {{ {body} }}"), tmp_path)
    squares, roots = lite.load(path, target=sweep_target).run(X)
    assert np.isinf(squares[0, 0]) and squares.dtype == HALF
    assert_array_equal(roots, np.tile(np.abs(X).T, 2))


def test_values_stay_wide_into_within_and_out_of_branches_and_loops(tmp_path, sweep_target):
    body = """s = Mul(x, x)
        total = Loop(steps, go, s) <body = step (int64 i, bool c, float16[n,4] sum) => (bool again, float16[n,4] more) {
            again = Identity(c)  own = Mul(x, x)  more = Add(sum, own) }>
        chosen = If(go) <then_branch = a () => (float16[n,4] p) { p = Mul(total, four) },
                         else_branch = b () => (float16[n,4] q) { q = Identity(total) }>
        y = Sqrt(chosen)"""
    predictor = lite.load(written(tmp_path, body, "float16[n,4] x, int64 steps, bool go"), target=sweep_target)
    assert_allclose(predictor.run(X, np.array(3), np.array(True))[0], 4 * np.abs(X), rtol=1e-3)
    assert_allclose(predictor.run(X, np.array(3), np.array(False))[0], np.abs(X), rtol=1e-3)


def test_a_table_is_not_widened_to_look_rows_up(tmp_path):
    predictor = lite.load(written(tmp_path, "r = Gather(table, i) y = Abs(r)", "int64[n] i", table=X))
    [gather] = (node for node in predictor._variants.latest.executable.graph.nodes if node.op == "gather")
    assert gather.inputs[0].dtype == HALF


def test_a_plugins_float16_kernel_still_gets_float16(tmp_path, register):
    class Halves(lite.NumpyKernel, op="sqrt", place=lite.Place("cpu", "float16"), priority=10):
        def compute(self, param, x):
            return np.full_like(x, x.itemsize)

    register(lite_kernels=lambda target: [Halves] * (target.name == "cpu"))
    [y] = lite.load(written(tmp_path, "a = Abs(x) r = Sqrt(a) y = Mul(r, four)")).run(X)
    assert_array_equal(y, np.full_like(X, 8))
