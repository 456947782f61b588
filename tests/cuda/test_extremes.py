"""Missing data, whole results and constants far from one, on the emulator and on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import lite_core as lite
from lite_core import ops
from tests.cuda import emulator, layers
from tests.graphs import floats, graph_of, model_of
from tests.no_data import MARKERS


def run(function, context, **inputs):
    kinds = {name: lite.TensorType(x.dtype, x.shape) for name, x in inputs.items()}
    return lite.Predictor(model_of(function, **kinds), target=context, strict=True).run(inputs)[0]


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize(("window", "pad"), [(7, 3), (5, 2), (6, 1), (4, 0)])
def test_a_first_layer_over_pairs_of_pixels_reads_only_its_window(open_context, precision, window, pad, rng):
    def network(b, x):
        w, param = layers.Weights(b), ops.ConvParam(strides=(2, 2), pads_before=(0, pad), pads_after=(0, pad))
        return w.conv(b.unary("tanh", b.apply(param, x, w.of(8, 3, window, window, fan_in=99))), 8, activation=None)

    model, x = model_of(network, x=floats(1, 3, window, 21)), rng.standard_normal((1, 3, window, 21), np.float32)
    predictor = lite.Predictor(model, target=open_context(precision), strict=True)
    [clean] = lite.Predictor(model, target="host").run(x)
    for column in (0, 9, 10, 20):
        covered = np.isin(column - (2 * np.arange(clean.shape[3]) - pad), range(window))
        for marker in MARKERS:
            [y] = predictor.run(np.where(np.arange(21) == column, np.float32(marker), x))
            assert_allclose(y[..., ~covered], clean[..., ~covered], atol=5e-3 if precision == "float16" else 1e-5)
            assert not np.isnan(marker) or np.isnan(y[..., covered]).all()


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_resize_onto_a_pixel_copies_it(open_context, mode):
    x = np.float32([1, np.nan, 3, np.inf, 5, 1e38, 7]).reshape(1, 1, 1, 7)
    param = ops.ResizeParam(mode, [ops.ResizeAxis(1, 1, 0, 1), ops.ResizeAxis(13, 1, 0, 2)], cubic_coefficient=-0.6)
    assert_array_equal(run(lambda b, x: b.apply(param, x), open_context(), x=x)[..., ::2], x)


@pytest.mark.parametrize(
    "param", [ops.PoolParam("avg", (1, 41), strides=(1, 41)), ops.AdaptivePoolParam("avg", (1, 2))]
)
def test_the_average_of_equal_whole_numbers_is_whole(open_context, param):
    x = np.arange(64, dtype=np.float32).reshape(1, 64, 1, 1).repeat(82, 3)
    assert_array_equal(run(lambda b, x: b.apply(param, x), open_context(), x=x), x[..., :2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_product_of_a_chain_is_rounded_before_it_is_added(open_context, dtype, rng):
    x = rng.standard_normal(1000).astype(dtype)
    assert not run(lambda b, x, y: b.sub(b.mul(x, x), b.mul(y, y)), open_context(), x=x, y=x).any()


def test_whole_quotients_powers_and_roots_are_exact(open_context):
    context, n = open_context(), np.arange(1, 201, dtype=np.float32)
    assert_array_equal(run(lambda b, x, y: b.div(x, y), context, x=n * n[:, None], y=n), n[:, None].repeat(200, 1))
    powers = run(lambda b, x, y: b.binary("elementwise_pow", x, y), context, x=n[:, None], y=n[:3])
    assert_array_equal(powers, np.arange(1, 201)[:, None] ** np.arange(1, 4))
    assert_array_equal(run(lambda b, x: b.unary("rsqrt", x), context, x=n * n), 1 / n)


def test_hard_swish_passes_large_values_on_unchanged(open_context):
    x = np.float32([*np.linspace(3, 50, 999), 3e38, np.inf, np.nan])
    assert_array_equal(run(lambda b, x: b.unary("hard_swish", x), open_context(), x=x), x)


def test_denormals_survive_outside_products(open_context):
    context, x = open_context(), np.float32([0, -90])
    guarded = run(lambda b, x: b.unary("log", b.add(b.unary("relu", x), 1e-40)), context, x=x)
    assert_allclose(guarded, np.log(1e-40), rtol=1e-6)
    assert_allclose(run(lambda b, x: b.apply(ops.SoftmaxParam(), x), context, x=x), [1, np.exp(-90)], rtol=1e-4)


def test_layer_norm_keeps_a_small_spread_round_a_large_mean(open_context, rng):
    x = np.float32(1e4 + rng.integers(-8, 9, (3, 64)) / 8)
    centred = x - x.mean(1, np.float64, keepdims=True)
    y = run(lambda b, x: b.apply(ops.LayerNormParam(0), x), open_context(), x=x)
    assert_allclose(y, centred / centred.std(1, keepdims=True), atol=1e-5)


def test_an_approximate_activation_is_not_magnified_in_float16(open_context):
    def network(b, x):
        return b.linear(b.unary("log", b.unary("abs", b.unary("gelu", x))), b.constant([[1, 1]], np.float32))

    x = np.linspace(-4, -1, 50, dtype=np.float32)[:, None]
    assert_allclose(run(network, open_context("float16"), x=x)[:, :1], np.log(-x * special.ndtr(x)), rtol=2e-3)


def scaled_network(before=1, between=1, after=1):
    """Three layers, whose weights hold the units of the inputs, of the first hidden values and of the outputs."""
    weights = np.random.default_rng(0).standard_normal((3, 8, 8)) / 3
    first, second, third = weights[0] / np.reshape(before, (-1, 1)), weights[1] * between, weights[2] * after

    def network(b, x):
        y = b.unary("tanh", b.linear(x, b.constant(first, np.float32)))
        y = b.unary("tanh", b.div(b.unary("relu", b.linear(y, b.constant(second, np.float32))), between))
        return b.linear(y, b.constant(third, np.float32))

    return network


ONE_CHANNEL = np.eye(8)[0]
UNITS = {
    "large inputs": {"before": 1e5},
    "one large input": {"before": 1e6**ONE_CHANNEL},
    "small inputs": {"before": 3e-5},
    "small hidden values": {"between": 1e-7},
    "small outputs": {"after": 1e-7},
    "one small output": {"after": 1e-7**ONE_CHANNEL},
}


@pytest.mark.parametrize("name", UNITS)
def test_weights_that_hold_a_unit_keep_their_digits_in_float16(open_context, name, rng):
    units = UNITS[name]
    x, after = np.float32(rng.standard_normal((20, 8)) * units.get("before", 1)), units.get("after", 1)
    actual, expected = (run(scaled_network(**units), on, x=x) / after for on in (open_context("float16"), "host"))
    assert_allclose(actual, expected, rtol=0, atol=3e-3)


@pytest.mark.parametrize(
    ("units", "is_half"),
    [
        ({}, [False, True, True]),
        ({"before": 255, "after": 100}, [False, True, True]),
        (UNITS["one large input"], [False, False, True]),
        (UNITS["small hidden values"], [False, False, False]),
        (UNITS["one small output"], [False, True, False]),
    ],
)
def test_only_the_layers_whose_weights_need_it_keep_float32(units, is_half):
    context = emulator.context(emulator.Planner, precision="float16")
    predictor = lite.Predictor(model_of(scaled_network(**units), x=floats(1, 8)), target=context)
    graph = graph_of(predictor)
    assert [node.inputs[0].dtype == np.float16 for node in graph.nodes if node.op.endswith("fc")] == is_half


def test_padding_beyond_float16_stays_float32(open_context):
    def network(b, x):
        padded = b.pad(b.unary("tanh", x), (1, 0), (0, 0), value=1e5)
        return b.linear(padded, b.constant([[0.25, 0.5]], np.float32))

    assert run(network, open_context("float16"), x=np.zeros((1, 1), np.float32)).tolist() == [[25e3, 5e4], [0, 0]]


def test_a_position_that_a_layer_reads_too_is_not_rounded_to_float16(open_context):
    def network(b, x):
        positions = b.add(x, 1)
        return b.cast(positions, np.int64), b.linear(positions, b.constant([[0.25, 0.5]], np.float32))

    assert run(network, open_context("float16"), x=np.float32([[4096], [4098]])).tolist() == [[4097], [4099]]


@pytest.mark.parametrize("use", ["sampled", "floored"])
def test_positions_that_layers_refine_are_not_rounded_to_float16(open_context, rng, use):
    """As in optical flow: each step adds a little to coordinates in the thousands, and the next reads how much."""

    def network(b, x, start):
        w, positions = layers.Weights(b), start
        for _ in range(3):
            positions = b.add(positions, w.dense(b.unary("tanh", w.dense(b.add(x, b.sub(positions, start)), 8)), 2))
        if use == "floored":
            return b.sub(positions, b.unary("floor", b.mul(positions, 1e-5)))
        ramp = b.constant(np.arange(4001, dtype=np.float32).reshape(1, 1, 1, -1))
        return b.apply(ops.GridSampleParam(padding="border"), ramp, b.sub(b.div(positions, 2000), 1))

    x, start = rng.normal(size=(1, 3, 5, 2)).astype("f"), rng.uniform(2100, 3900, (1, 3, 5, 2)).astype("f")
    actual, expected = (run(network, on, x=x, start=start) for on in (open_context("float16"), "host"))
    assert_allclose(actual, expected, rtol=0, atol=0.02)


def test_a_float16_norm_that_is_too_long_for_the_kernel_does_not_overflow(open_context, rng):
    scale = np.linspace(1, 2, 9000).astype(np.float16)

    def network(b, x):
        return b.mul(b.cast(b.apply(ops.LayerNormParam(), b.cast(x, np.float32)), np.float16), b.constant(scale))

    x = rng.normal(scale=500, size=(1, 2, 9000)).astype(np.float16)
    expected = stats.zscore(x.astype(np.float64), -1) * scale
    assert_allclose(run(network, open_context("float16"), x=x), expected, atol=1e-2)
