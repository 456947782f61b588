"""Dilated and 3-D convolutions: Winograd on phases, taps without padding, and depthwise phases."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core.graph import lowering
from tests.cpu.checks import assert_matches_host, conv, normal, run, upsample
from tests.graphs import floats, model_of, ops_of


def layer(b, rng, x, outputs, window, groups=1, **geometry):
    shape = (outputs, x.shape[1] // groups, *window)
    weight = normal(rng, *shape) / np.float32(np.sqrt(np.prod(shape[1:])))
    return lowering.conv(b, x, b.constant(weight), b.constant(normal(rng, outputs)), groups=groups, **geometry)


def assert_right_on_any_threads(model, cpu, *inputs):
    assert_matches_host(model, cpu(1), *inputs)
    assert_array_equal(run(model, cpu(7), *inputs), run(model, cpu(1), *inputs))


# Input channels, output channels, groups, the windows to choose from, and the strides.
KINDS = {
    "winograd": (26, 37, 1, [3], [1]),
    "wide winograd": (136, 130, 1, [3], [1]),
    "narrow results": (34, 12, 1, [1, 2, 3], [1, 1, 2]),
    "any window": (40, 50, 1, [1, 2, 3, 5], [1, 2, 3]),
    "groups": (72, 57, 3, [1, 2, 3], [1, 2]),
    "narrow groups": (12, 8, 4, [2, 3], [1, 2]),
    "few channels": (3, 20, 1, [3, 4], [1, 2]),
    "depthwise": (13, 13, 13, [2, 3, 3, 5, 7], [1, 1, 1, 2]),
    "wide depthwise": (75, 75, 75, [2, 3, 5], [1, 1, 2]),
}


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_random_geometry(cpu, rng, kind, axes):
    channels, outputs, groups, windows, strides = KINDS[kind]
    for is_same in (True, False, False)[: 1 if channels > 100 else 3]:
        window, dilations = rng.choice(windows, axes), rng.choice([1, 2, 3, 7] if axes == 2 else [1, 1, 2], axes)
        extent = (window - 1) * dilations
        before, after = (extent // 2, extent - extent // 2) if is_same else rng.integers(0, extent + 2, (2, axes))
        space = np.maximum(extent - before - after, 0) + rng.integers([1, 8, 16][-axes:], [4, 16, 34][-axes:])
        settings = {"strides": rng.choice(strides, axes), "dilations": dilations}
        settings |= {"pads_before": before, "pads_after": after}
        geometry = {name: values.tolist() for name, values in settings.items()}

        def network(b, x, window=window, geometry=geometry):
            y = layer(b, rng, x, outputs, window.tolist(), groups, **geometry)
            return b.unary("tanh", b.unary("relu", b.add(y, b.constant(normal(rng, *y.shape)))))

        x = normal(rng, 2, channels, *space)
        assert_right_on_any_threads(model_of(network, x=floats(*x.shape)), cpu, x)


@pytest.mark.parametrize("rate", [2, 5, 19, 70])
def test_dilated_layers_within_a_series(cpu, rng, rate):
    def network(b, x):
        y = conv(b, rng, b.unary("relu", conv(b, rng, x, 40)), 40, 3, dilation=rate)
        y = conv(b, rng, b.unary("relu", y), 40, 3, groups=40, dilation=rate)
        return conv(b, rng, conv(b, rng, y, 16, 2, dilation=min(rate, 30)), 8)

    assert_right_on_any_threads(model_of(network, x=floats(1, 6, 45, 38)), cpu, normal(rng, 1, 6, 45, 38))


@pytest.mark.parametrize(("groups", "rate"), [(1, 3), (1, 400), (72, 9), (72, 400)])
def test_a_long_causal_convolution(cpu, rng, groups, rate):
    geometry = {"dilations": [rate], "pads_before": [2 * rate], "pads_after": [0]}
    model = model_of(lambda b, x: b.add(layer(b, rng, x, 72, [3], groups, **geometry), x), x=floats(2, 72, "t"))
    for length in (1100, 30):
        assert_right_on_any_threads(model, cpu, normal(rng, 2, 72, length))


def test_a_temporal_layer_on_wide_planes(cpu, rng):
    geometry = {"pads_before": [1, 0, 0], "pads_after": [1, 0, 0]}
    model = model_of(
        lambda b, x: b.unary("tanh", layer(b, rng, x, 20, [3, 1, 1], **geometry)), x=floats(1, 40, 13, 25, 23)
    )
    assert_right_on_any_threads(model, cpu, normal(rng, 1, 40, 13, 25, 23))


@pytest.mark.parametrize(("mode", "factor"), [("linear", 8), ("cubic", 3), ("linear", 2), ("nearest", 4)])
def test_a_result_is_enlarged_after_its_transpose(cpu, rng, mode, factor):
    model = model_of(lambda b, x: upsample(b, conv(b, rng, x, 5), factor, mode), x=floats("n", 6, "h", "w"))
    last = [op for op in ops_of(lite.Predictor(model)) if op != "reshape"][-1]
    assert last == ("resize" if factor > 2 and mode != "nearest" else "transpose")
    for shape in [(2, 6, 31, 27), (1, 6, 1, 2)]:
        assert_right_on_any_threads(model, cpu, normal(rng, *shape))


def test_a_denormal_residual_survives(cpu, rng):
    def network(b, x, residual):
        weight = b.constant(normal(rng, 32, 32, 3, 3))
        return b.add(lowering.conv(b, x, weight, dilations=(2, 2), pads_before=(2, 2), pads_after=(2, 2)), residual)

    model = model_of(network, x=floats(1, 32, "h", 24), residual=floats(1, 32, "h", 24))
    for height in (24, 1):
        tiny = np.full((1, 32, height, 24), 1e-41, np.float32)
        assert_array_equal(run(model, cpu(), np.zeros_like(tiny), tiny)[0], tiny)


@pytest.mark.parametrize(("channels", "groups"), [(24, 1), (8, 4)])
def test_a_marker_stays_in_its_box(cpu, rng, channels, groups):
    pads = {"pads_before": [1] * 3, "pads_after": [1] * 3}
    model = model_of(lambda b, x: layer(b, rng, x, channels, [3] * 3, groups, **pads), x=floats(1, channels, 4, 13, 14))
    host, x = lite.Predictor(model, target="host"), normal(rng, 1, channels, 4, 13, 14)
    for marker in (np.nan, np.inf, 1e20):
        x[0, 1, 1, 12, 5] = marker  # in a last row, which shares its tiles with the next slice
        assert_allclose(run(model, cpu(), x)[0], host.run(x)[0], rtol=1e-4, atol=5e-5)
