"""Denormals are flushed only inside products. ONNX Runtime, which flushes none, is the judge."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.testing import single_op
from tests.cpu.checks import normal, run
from tests.graphs import floats
from tests.onnx.graphs import parsed, reference_session, saved

TINY = np.float32([0, 1e-45, 3e-42, -1e-40, 1e-38, -1.1e-38, 2e-38, 1])
CONSTANTS = {
    "guard": np.float32(1e-40),
    "small": np.float32(1e-20),
    "guards": np.float32([1e-39, 0, 1e-42, 1] * 6).reshape(24, 1, 1),
    "last": np.array([3]),
    "ones": np.ones(8, np.float32),
    "scales": np.float32([1, 1, 2, 2]),
}


def assert_matches_onnx_runtime(context, folder, body, weights, **inputs):
    ports = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
    path = saved(parsed(f"({ports}) => (float y) {{ {body} }}", **CONSTANTS, **weights), folder)
    [y], [expected] = (
        lite.load(path, target=context, strict=True).run(inputs),
        reference_session(path).run(None, inputs),
    )
    assert_allclose(y, expected, rtol=1e-5, atol=1.5e-45)


@pytest.mark.parametrize(
    "body",
    [
        *(f"y = {op}(x)" for op in ("Log", "Sqrt", "Reciprocal", "Relu", "Sign", "Floor", "Ceil", "Sin", "Atan")),
        *(f"y = {op}(x, guard)" for op in ("Add", "Mul", "Div", "Max", "Clip")),
        *(f"y = {op}(x, last)" for op in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")),
        "y = Pow(x, small)",
        "positive = Greater(x, guard)  y = Where(positive, x, small)",
        "truth = Cast<to=9>(x)  y = Cast<to=1>(truth)",
        "wide = Cast<to=11>(x)  y = Cast<to=1>(wide)",
        "y = MaxPool<kernel_shape=[2,1]>(x)",
        "y = AveragePool<kernel_shape=[2,1]>(x)",
        'y = Resize<mode="nearest">(x, , scales)',
    ],
)
def test_an_op_keeps_denormal_inputs_and_constants(cpu, tmp_path, body):
    x = np.tile(TINY[:, None], (1, 3, 1, 8))
    assert_matches_onnx_runtime(cpu(), tmp_path, body, {}, x=x)


def test_a_norm_keeps_a_denormal_epsilon(cpu, tmp_path):
    x = np.float32([[0] * 8, [1e-19, -1e-19] * 4])
    assert_matches_onnx_runtime(cpu(), tmp_path, "y = LayerNormalization<epsilon=1e-38>(x, ones)", {}, x=x)


@pytest.mark.parametrize(("name", "function"), [("exp", np.exp), ("softplus", lambda x: np.logaddexp(x, 0))])
def test_an_exponential_underflows_gradually(cpu, name, function):
    x = np.linspace(-110, -80, 3001, dtype=np.float32)
    [y] = run(single_op(ops.UnaryParam(op=name), floats(len(x))), cpu(), x)
    assert_allclose(y, function(x.astype(float)), rtol=1e-6, atol=0.75e-45)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_softmax_underflows_gradually_on_every_thread(cpu, rng, axis):
    x = np.where(rng.random((300, 301)) < 0.1, 0, rng.uniform(-110, -80, (300, 301))).astype(np.float32)
    weights = np.exp(x.astype(float))
    [y] = run(single_op(ops.SoftmaxParam(axis), floats(*x.shape)), cpu(), x)
    assert_allclose(y, weights / weights.sum(axis, keepdims=True), rtol=1e-6, atol=0.75e-45)


LAYERS = {
    "pointwise": ("Conv", (24, 24, 1, 1)),
    "winograd": ("Conv<pads=[1,1,1,1]>", (24, 24, 3, 3)),
    "depthwise": ("Conv<pads=[1,1,1,1], group=24>", (24, 1, 3, 3)),
    "linear": ("MatMul", (16, 16)),
}
EPILOGUES = [
    "y = Add(t, guard)",
    "y = Add(t, guards)",
    "y = Clip(t, guard)",
    "y = Add(t, other)",
    "s = Add(t, other)  y = Relu(s)",
    "r = Relu(t)  s = Add(r, guard)  y = Log(s)",
    "r = HardSwish(t)  y = Add(r, guards)",
    "r = Exp(t)  y = Mul(r, guard)",
    "r = Clip(t, small)  y = Mul(r, small)",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_an_epilogue_keeps_denormals(cpu, tmp_path, rng, layer):
    (op, shape), x = LAYERS[layer], np.zeros((1, 24, 16, 16), np.float32)
    other = np.zeros_like(x)
    other[0, -1, -1, -8:] = TINY
    for epilogue in EPILOGUES:
        weights = {"w": normal(rng, *shape)}
        assert_matches_onnx_runtime(cpu(), tmp_path, f"t = {op}(x, w)  {epilogue}", weights, x=x, other=other)


def test_products_flush_denormals_but_not_for_the_caller(cpu):
    x, weight, bias = np.float32([[1e-30, 1e-40]]), np.float32([[1e-10, 1e-40], [1, 1]]), np.float32([0, 1e-40])
    assert_array_equal(run(single_op(ops.FcParam(), floats(1, 2), weight, bias), cpu(), x)[0], [[0, 0]])
    assert (x * np.float32(1e-3)).all()
