"""bfloat16's range, and a model's own float16 beside it, on the emulator and on a GPU."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import diagnostics
from lite_core.toolkit.host_ops import AccumulateParam
from tests.cuda import layers
from tests.cuda.test_kernels import large_then_small
from tests.graphs import floats, model_of


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def passed_on(b, x):
    return b.linear(x, b.constant(np.eye(x.shape[-1])[::-1], np.float32))


@pytest.mark.parametrize("weight", [800, 1e20, 1e-20])
def test_values_beyond_float16_stay_in_16_bits(open_context, weight):
    predictor = lite.Predictor(large_then_small(weight), target=open_context("bfloat16"))
    assert {placed.precision for placed in predictor.placement} == {"bfloat16"}
    assert_allclose(predictor.run(np.full((1, 8), 100, np.float32))[0], 100, rtol=2**-6)


def test_stored_values_are_rounded_to_nearest_even(open_context, rng):
    x = np.float32(rng.standard_normal((9, 8)) * 10.0 ** rng.integers(-30, 30, (9, 8)))
    x[0, :2] = 1 + 2**-8, 1 + 3 * 2**-8
    model = model_of(lambda b, x: passed_on(b, b.unary("abs", x)), x=floats(9, 8))
    assert_array_equal(lite.Predictor(model, target=open_context("bfloat16")).run(x)[0], rounded(abs(x))[:, ::-1])


def test_a_models_float16_inputs_outputs_and_casts_stay_float16(open_context, rng):
    def network(b, x, y):
        narrowed = b.cast(b.cast(y, np.float16), np.float32)
        product = b.linear(b.unary("abs", x), b.constant(np.eye(8) * 2, np.float16))
        return product, b.concat([x, x], 0), narrowed, passed_on(b, b.unary("abs", narrowed))

    x, y = rng.standard_normal((3, 8)).astype(np.float16), rng.standard_normal((3, 8), np.float32)
    model = model_of(network, x=lite.TensorType(np.float16, (3, 8)), y=floats(3, 8))
    results = lite.Predictor(model, target=open_context("bfloat16"), strict=True).run(x, y)
    narrowed = y.astype(np.float16).astype(np.float32)
    expected = np.float16(2 * rounded(abs(x))), np.vstack([x, x]), narrowed, rounded(abs(narrowed))[:, ::-1]
    for actual, wanted in zip(results, expected, strict=True):
        assert_array_equal(actual, wanted, strict=True)


def test_an_op_on_the_host_between_two_layers_gets_float32(open_context, rng):
    def network(b, x):
        hidden = b.clip(passed_on(b, x), -1, 1)
        picked = b.unary("sign", b.narrow(b.apply(AccumulateParam(1, op="cumprod"), hidden), 1, 0, 7))
        return b.add(passed_on(b, b.pad(b.clip(picked, 0, 0.5), (0, 0), (0, 1), value=3)), 1), passed_on(b, hidden)

    x = rounded(rng.standard_normal((2, 8)))
    model = model_of(network, x=floats(2, 8))
    predictor = lite.Predictor(model, target=open_context("bfloat16"))
    assert {"cuda"} < {placed.target for placed in predictor.placement}
    for actual, expected in zip(predictor.run(x), lite.Predictor(model, target="host").run(x)):
        assert_array_equal(actual, expected, strict=True)


def test_diff_compares_bfloat16_with_numpy(open_context):
    model, x = layers.model(layers.transformer), layers.inputs(layers.transformer)[0]
    options = {"target": open_context("bfloat16")}
    assert diagnostics.diff(model, x, options, tolerance=3e-2).verdict == "same"
    assert diagnostics.diff(model, x, options, tolerance=1e-5).first_op is not None
