"""A fast kernel may change rounding, but not a result that is exact as the model writes it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.testing import single_op
from tests.cpu.checks import assert_matches_host, normal, run
from tests.graphs import floats, model_of


def test_an_average_of_equal_numbers_is_that_number(cpu):
    x = np.arange(1, 20, dtype=np.float32).reshape(1, 19, 1, 1) * np.ones((41, 3), np.float32)
    for param in (ops.PoolParam("avg", (41, 1)), ops.ReduceParam([2], keep_dims=True, op="reduce_mean")):
        assert_array_equal(run(single_op(param, floats(*x.shape)), cpu(), x)[0], x[:, :, :1])


def test_exact_powers_are_exact(cpu):
    x, y = np.float32([*range(1, 130), 0.5, 1.5, 0.25])[:, None], np.float32([-2, -1, 0, 0.25, 0.5, 1, 1.5, 2, 3, 4])
    [powers] = run(single_op(ops.ElementwiseParam(op="elementwise_pow"), floats("n", 1), floats("m")), cpu(), x, y)
    expected = np.power(x, y, dtype=float)
    is_exact = expected == expected.astype(np.float32)
    assert_array_equal(powers[is_exact], expected[is_exact])


def test_functions_reach_their_limits_and_do_not_pass_them(cpu):
    x = np.float32([0, np.pi / 2, np.pi, *np.linspace(-40, 40, 20001), -1e30, 1e30])
    for name, exact in {"cos": np.cos, "sin": np.sin, "tanh": np.tanh}.items():
        [y] = run(single_op(ops.UnaryParam(op=name), floats(len(x))), cpu(), x)
        is_limit = 1 - np.abs(exact(x.astype(float))) < 1e-9
        assert np.abs(y).max() == 1 and (np.abs(y[is_limit]) == 1).all(), name


def test_a_constant_row_normalises_to_zero(cpu, rng):
    x = (1000 * rng.random((50, 1), np.float32)).repeat(771, 1)
    assert not run(single_op(ops.LayerNormParam(epsilon=1e-12), floats(*x.shape)), cpu(), x)[0].any()


def test_a_large_offset_does_not_cancel_a_variance(cpu, rng):
    x = normal(rng, 9, 771) + np.float32(1e5)
    centred = x - x.mean(1, float, keepdims=True)
    [y] = run(single_op(ops.LayerNormParam(epsilon=0), floats(*x.shape)), cpu(), x)
    assert_allclose(y, centred / centred.std(1, keepdims=True), atol=1e-5)


def test_a_filter_of_whole_numbers_has_exact_sums(cpu, rng):
    x, weight = (rng.integers(0, 9, shape).astype(np.float32) for shape in ((1, 32, 20, 20), (32, 32, 3, 3)))
    assert_matches_host(single_op(ops.ConvParam(), floats(*x.shape), weight / 16), cpu(), x, tolerance=0)


def test_casts_round_once_and_overflow_as_onnx_runtime_does_on_x86(cpu):
    def cast(x, dtype):
        return run(single_op(ops.CastParam(dtype), lite.TensorType(x.dtype, x.shape)), cpu(), x)[0]

    assert cast(np.int64([2**60 + 2**36 + 1]), np.float32) == 2.0**60 + 2.0**37
    assert cast(np.float32([1e20, np.nan, 3e9, -2.5]), np.int32).tolist() == [-(2**31)] * 3 + [-2]
    assert cast(np.float32([1e19, -np.inf, 3e9]), np.int64).tolist() == [-(2**63)] * 2 + [3 * 10**9]


def fake_quant(b, x, *, forward=("div", 6), op="round", zero_point=99, bounds=(0, 255), back=("sub", 99), scale=0.1):
    integers = b.clip(b.add(b.unary(op, getattr(b, forward[0])(x, forward[1])), zero_point), *bounds)
    return b.mul(getattr(b, back[0])(integers, back[1]), scale)


EPILOGUES = {
    "a product and a sum": lambda b, y: b.add(b.mul(b.unary("abs", y), 0.7), -7),
    "a scale and a shift": lambda b, y: b.add(b.mul(b.unary("relu", y), 0.7), -7),
    "hard swish and a scale": lambda b, y: b.mul(b.unary("hard_swish", b.mul(y, 6)), 3.3),
    "a division and a floor": lambda b, y: b.unary("floor", b.div(y, 41)),
    "fake quantisation": fake_quant,
    **{f"divided by {n}": lambda b, y, n=n: fake_quant(b, y, forward=("div", n)) for n in (14, -82, 1.2, 0, 1e-39)},
    "multiplied": lambda b, y: fake_quant(b, y, forward=("mul", 0.3)),
    "a number divided by it": lambda b, y: fake_quant(b, b.div(500, y), forward=("mul", 1)),
    "rounded down": lambda b, y: fake_quant(b, y, op="floor"),
    "a fractional zero point": lambda b, y: fake_quant(b, y, zero_point=0.3),
    "a huge zero point": lambda b, y: fake_quant(b, y, zero_point=2.0**25, bounds=(0, 2.0**26), back=("sub", 2.0**25)),
    "fractional bounds": lambda b, y: fake_quant(b, y, bounds=(0.3, 200.7)),
    "no lower bound": lambda b, y: fake_quant(b, y, bounds=(None, 255)),
    "another number subtracted": lambda b, y: fake_quant(b, y, back=("sub", 3)),
    "a fraction subtracted": lambda b, y: fake_quant(b, y, back=("sub", 0.1)),
    "a denormal scale": lambda b, y: fake_quant(b, y, scale=1e-41),
    "a shift after the scale": lambda b, y: b.add(fake_quant(b, y), -0.7),
    "subtracted from a number": lambda b, y: b.sub(7, b.clip(b.unary("round", y), 0, 255)),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_an_epilogue_of_exact_sums_gives_the_models_own_bits(cpu, name):
    def network(b, x):
        return EPILOGUES[name](b, b.linear(x, b.constant([[1, 2, -1]], np.float32)))

    model, x = model_of(network, x=floats("n", 1)), np.float32([*range(-700, 701), 1e30, np.inf, np.nan])[:, None]
    assert_array_equal(run(model, cpu(), x)[0], lite.Predictor(model, target="host", optimize=False).run(x)[0])
