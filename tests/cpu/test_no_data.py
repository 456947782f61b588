"""A "no data" value changes only the outputs that depend on it, in the kernels that mix more than the model does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.testing import single_op
from tests.cpu.checks import conv, normal, run, upsample
from tests.graphs import floats, model_of

MARKERS = np.float32([np.nan, np.inf, -np.inf, -9999, 1e10, 1e20, 9.96921e36, -3.4e38])


def assert_contained(model, context, x, *weights):
    """Each marker goes into an image of its own. `host` runs the graph as written, so its NaN shows what depends."""
    host = lite.Predictor(model, target="host", optimize=False)
    [clean] = host.run(x, *weights)
    for place in [np.s_[0, 0, 0], np.s_[-1, 4, 5], np.s_[1, -1, -1], np.s_[:, 2:6]]:
        batch = x.repeat(len(MARKERS), 0)
        for image, marker in zip(batch, MARKERS):
            image[place] = marker
        [y], [expected] = run(model, context, batch, *weights), host.run(batch, *weights)
        depends = np.isnan(expected[0])
        assert_array_equal(np.isnan(y[0]), depends)
        for marker, result in zip(MARKERS, y):
            assert_allclose(result[~depends], clean[0][~depends], atol=3e-5, err_msg=f"{marker} at {place}")
        assert_allclose(y[1:3], expected[1:3], atol=3e-5)  # infinities stay so, with their signs


def transposed(b, rng, x, channels, size, stride, groups=1, dilation=1):
    param = ops.ConvTransposeParam(strides=(stride,) * 2, dilations=(dilation,) * 2, groups=groups)
    weight = normal(rng, x.shape[1], channels // groups, size, size) / np.float32(size * np.sqrt(x.shape[1]))
    return b.apply(param, x, b.constant(weight), b.constant(normal(rng, channels)))


def masked(b, rng, x):
    """Only the window's first tap has weights, so no output shows what lies in most of a tile's patch."""
    weight = normal(rng, 24, 24, 3, 3) / 5 * np.float32(np.arange(9).reshape(3, 3) == 0)
    return b.apply(ops.ConvParam(), x, b.constant(weight))


# The input's channels, and the network.
NETWORKS = {
    "winograd": (17, lambda b, rng, x: conv(b, rng, x, 70, 3)),
    "paired winograd": (32, lambda b, rng, x: conv(b, rng, x, 24, 3, pad=0)),
    "winograd with an epilogue": (32, lambda b, rng, x: b.unary("relu", b.add(conv(b, rng, x, 32, 3), x))),
    "winograd on phases": (32, lambda b, rng, x: conv(b, rng, x, 40, 3, dilation=2)),
    "taps without padding": (40, lambda b, rng, x: conv(b, rng, x, 32, 3, dilation=9)),
    "narrow groups": (16, lambda b, rng, x: conv(b, rng, x, 16, groups=8)),
    "odd groups": (18, lambda b, rng, x: b.add(conv(b, rng, x, 18, 3, groups=6), x)),
    "groups merged into one": (64, lambda b, rng, x: conv(b, rng, x, 16, 3, groups=2)),
    "a depth multiplier": (6, lambda b, rng, x: conv(b, rng, x, 12, 3, 2, 6, 2)),
    "transposed": (5, lambda b, rng, x: transposed(b, rng, x, 19, 3, 2)),
    "transposed from planes": (3, lambda b, rng, x: transposed(b, rng, x, 2, 2, 3)),
    "transposed into winograd": (24, lambda b, rng, x: transposed(b, rng, x, 12, 5, 2)),
    "transposed in narrow groups": (8, lambda b, rng, x: transposed(b, rng, x, 4, 3, 2, 4)),
    "transposed and dilated": (6, lambda b, rng, x: transposed(b, rng, x, 6, 3, 1, 6, 2)),
    "two with disjoint windows": (5, lambda b, rng, x: transposed(b, rng, transposed(b, rng, x, 6, 2, 2), 1, 2, 2)),
    "an upsampled residual": (5, lambda b, rng, x: b.add(conv(b, rng, upsample(b, x, 2), 5), upsample(b, x, 2))),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_marker_stays_in_its_receptive_field(cpu, rng, name):
    channels, network = NETWORKS[name]
    model = model_of(lambda b, x: network(b, rng, x), x=floats("n", channels, 14, 15))
    assert_contained(model, cpu(), normal(rng, 1, channels, 14, 15))


def test_transposed_weights_may_be_inputs(cpu, rng):
    model = single_op(ops.ConvTransposeParam(strides=(2, 3)), floats("n", 4, 6, 7), floats(4, 3, 3, 2))
    assert_contained(model, cpu(), normal(rng, 1, 4, 6, 7), normal(rng, 4, 3, 3, 2))


def test_a_marker_under_weights_of_zero_changes_nothing(cpu, rng):
    model, x = model_of(lambda b, x: masked(b, rng, x), x=floats("n", 24, 14, 14)), normal(rng, 1, 24, 14, 14)
    batch = x.repeat(36, 0)
    for i, image in enumerate(batch):
        image[3, 4 + i // 6, 4 + i % 6] = 1e10
    [expected] = lite.Predictor(model, target="host").run(batch)
    assert_allclose(run(model, cpu(), batch)[0], expected, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("param", [ops.ConvParam(groups=4), ops.ConvTransposeParam(strides=(2, 2), groups=4)])
def test_a_zero_that_the_model_has_still_spreads_nan(cpu, rng, param):
    weight = normal(rng, 8, 2, 3, 3) * (rng.random((8, 2, 3, 3)) < 0.5)
    assert_contained(single_op(param, floats("n", 8, 7, 8), weight), cpu(), normal(rng, 1, 8, 7, 8) / 2)


def test_winograd_does_not_overflow_where_the_plain_sums_fit(cpu, rng):
    x, weight = np.sign(normal(rng, 1, 16, 16, 16)) * np.float32(3e38), normal(rng, 32, 16, 3, 3) / 1000
    model = single_op(ops.ConvParam(), floats(*x.shape), weight)
    assert_allclose(run(model, cpu(), x)[0], lite.Predictor(model, target="host").run(x)[0], atol=1e32)


def test_a_window_of_zeros_gives_exactly_zero(cpu, rng):
    x = normal(rng, 1, 24, 16, 16)
    x[..., 6:] = 0
    [y] = run(single_op(ops.ConvParam(), floats(*x.shape), normal(rng, 32, 24, 3, 3)), cpu(), x)
    assert y[..., :6].all() and not y[..., 6:].any()


def test_markers_give_the_same_bits_on_any_threads(cpu, rng):
    def network(b, x):
        return conv(b, rng, conv(b, rng, conv(b, rng, x, 80, 3), 16, groups=8), 32, 3)

    model, x = model_of(network, x=floats(1, 16, 40, 50)), normal(rng, 1, 16, 40, 50)
    x[0, 2, np.arange(8) * 5, np.arange(8) * 6] = MARKERS
    assert_array_equal(run(model, cpu(5), x), run(model, cpu(1), x))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("channels", [1, 19])
def test_a_resize_copies_the_pixels_that_it_lands_on(cpu, rng, mode, channels):
    x = rng.choice(np.float32([*MARKERS, *range(8)]), (2, channels, 5, 6))
    param = ops.ResizeParam(mode, [ops.ResizeAxis(5, 1, 0, 1), ops.ResizeAxis(18, 1, 0, 3)], cubic_coefficient=-0.6)
    assert_array_equal(run(single_op(param, floats(*x.shape)), cpu(), x)[0][..., ::3], x)
