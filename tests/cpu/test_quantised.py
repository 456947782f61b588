"""Quantised layers run on integers, and give the sums that exact arithmetic does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_cpu.commands import CpuCommands
from tests.cpu.checks import assert_matches_host, normal, run
from tests.graphs import floats, model_of


@pytest.fixture
def recorded(monkeypatch):
    """The record of each layer."""
    layers, add = [], CpuCommands.add

    def spy(commands, command, **fields):
        layers.extend(fields.get("layers", ()))
        add(commands, command, **fields)

    monkeypatch.setattr(CpuCommands, "add", spy)
    return layers


def integers_per_word(layers):
    return [layer.get("quantisation", {}).get("per_word", 0) for layer in layers]


def quantised(b, x, scale, zero_point):
    return b.mul(b.sub(b.clip(b.add(b.unary("round", b.div(x, scale)), zero_point), 0, 255), zero_point), scale)


def dynamic(b, x):
    """With a zero point that depends on the data, as in ONNX's DynamicQuantizeLinear."""
    zero_point = b.clip(b.unary("round", b.mul(b.reduce("min", x, range(x.rank)), -32)), 0, 255)
    return b.sub(b.clip(b.add(b.unary("round", b.mul(x, 32)), zero_point), 0, 255), zero_point)


QUANTISERS = {"static": lambda b, x: quantised(b, x, 1 / 32, 99), "dynamic": dynamic}


@pytest.mark.parametrize("quantiser", QUANTISERS)
@pytest.mark.parametrize(("depth", "columns", "most"), [(8, 5, 127), (1540, 70, 127), (6, 33, 127), (64, 17, 255)])
def test_a_product_is_exact(cpu, rng, recorded, quantiser, depth, columns, most):
    weight = rng.integers(-most, most + 1, (depth, columns))
    model = model_of(lambda b, x: b.linear(QUANTISERS[quantiser](b, x), b.constant(weight, "f")), x=floats("n", depth))
    for x in (normal(rng, 1, depth), normal(rng, 531, depth) * 2, -np.abs(normal(rng, 7, depth)) * 9):
        zero_point = 99 if quantiser == "static" else np.clip(np.rint(-32 * x.min()), 0, 255)
        sums = (np.clip(np.rint(32 * x) + zero_point, 0, 255) - zero_point).astype(np.int64) @ weight
        assert_array_equal(run(model, cpu(), x)[0], sums / (32 if quantiser == "static" else 1))
    widest = 4 if most == 127 and depth % 4 == 0 else 2
    assert set(integers_per_word(recorded)) == {min(widest, cpu().device.processor.most_integers_per_word)}


@pytest.mark.parametrize("quantiser", QUANTISERS)
@pytest.mark.parametrize(("inputs", "outputs", "size", "groups"), [(1540, 70, 1, 1), (24, 19, 3, 1), (32, 64, 3, 2)])
def test_weights_with_zero_points_are_multiplied_as_bytes(cpu, rng, recorded, quantiser, inputs, outputs, size, groups):
    weight = rng.integers(256, size=(outputs, inputs // groups, size, size)) - rng.integers(
        256, size=(outputs, 1, 1, 1)
    )
    param = ops.ConvParam(strides=(size // 2 + 1,) * 2, pads_before=(size // 2,) * 2, groups=groups)

    def network(b, x):
        return b.apply(param, QUANTISERS[quantiser](b, x), b.constant(weight, "f"))

    model = model_of(network, x=floats("n", inputs, "h", "w"))
    assert_matches_host(model, cpu(), normal(rng, 1, inputs, 7 * size + 2, 17 * size), tolerance=1e-6)
    assert integers_per_word(recorded) == [cpu().device.processor.most_integers_per_word]


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_weight_with_mixed_scales_runs_on_integers(cpu, rng, recorded, order):
    """Its columns are requantised in several blocks, and some of them look whole in their first few elements."""
    integers = np.rint(rng.uniform(-1, 1, (512, 300)) * rng.choice([0, 5, 64, 127], 300))
    integers[:8, ::3] = 0
    weight = np.asarray(integers * rng.uniform(0.001, 0.002, 300), np.float32, order)
    model = model_of(lambda b, x: b.linear(QUANTISERS["static"](b, x), b.constant(weight)), x=floats("n", 512))
    x = normal(rng, 3, 512)
    expected = (np.clip(np.rint(32 * x) + 99, 0, 255) - 99).astype(np.float64) / 32 @ weight
    assert_allclose(run(model, cpu(), x)[0], expected, atol=1e-5)
    assert integers_per_word(recorded) == [cpu().device.processor.most_integers_per_word]


def quantised_conv(b, rng, x, channels, size, stride=1, groups=1, dilation=1):
    """Each output channel has a scale of its own, and a largest quantised value of its own."""
    shape = (channels, x.shape[1] // groups, size, size)
    integers = np.rint(rng.uniform(-1, 1, shape) * rng.integers(3, 128, (channels, 1, 1, 1)))
    weight = integers * rng.uniform(0.5, 2, (channels, 1, 1, 1)) / 64 / np.sqrt(np.prod(shape[1:]))
    pads, geometry = (size // 2 * dilation,) * 2, {"strides": (stride,) * 2, "dilations": (dilation,) * 2}
    param = ops.ConvParam(pads_before=pads, pads_after=pads, groups=groups, **geometry)
    return b.apply(param, x, b.constant(weight, "f"), b.constant(rng.normal(size=channels), "f"))


@pytest.mark.parametrize("quantiser", QUANTISERS)
@pytest.mark.parametrize(
    ("inputs", "layer"),
    [(24, (40, 1)), (24, (19, 1, 2)), (200, (70, 3, 2)), (16, (48, 3, 1, 2, 2)), (32, (16, 1, 1, 4)), (3, (20, 7, 2))],
)
def test_a_convolution_pads_with_the_zero_point(cpu, rng, recorded, quantiser, inputs, layer):
    def network(b, x):
        return b.unary("relu", quantised_conv(b, rng, QUANTISERS[quantiser](b, x), *layer))

    assert_matches_host(model_of(network, x=floats("n", inputs, "h", "w")), cpu(), normal(rng, 2, inputs, 21, 30))
    if (inputs, quantiser) != (3, "dynamic"):
        assert integers_per_word(recorded) == [cpu().device.processor.most_integers_per_word]


SHIFTS = {"shifted": 0.5, "barely shifted": 5e-5, "nearly one": 1.00005}


@pytest.mark.parametrize("fault", ["weights", "one weight", "fractions", "wide range", "negated", *SHIFTS])
def test_what_only_resembles_a_quantised_layer_stays_in_floats(cpu, rng, recorded, fault):
    weight = normal(rng, 16, 9) if fault == "weights" else rng.integers(-9, 9, (16, 9)).astype(float)
    weight[-1, -1] += 1e-4 * (fault == "one weight")

    def network(b, x):
        x = b.clip(x if fault == "fractions" else b.unary("round", x), 0, 40000 if fault == "wide range" else 255)
        x = b.mul(dynamic(b, x), -2) if fault == "negated" else b.add(x, SHIFTS.get(fault, 0))
        return b.linear(b.reshape(x, (-1, 16)), b.constant(weight, "f"))

    assert_matches_host(
        model_of(network, x=floats("n", 2, 16)), cpu(), normal(rng, 5, 2, 16) * 2e4 ** rng.random(16, "f")
    )
    assert integers_per_word(recorded) == [0]


def test_a_residual_block_is_quantised_in_registers(cpu, rng, recorded):
    def network(b, x):
        x = quantised(b, x, 1 / 32, 99)
        side, y = quantised(b, quantised_conv(b, rng, x, 40, 1), 0.03, 140), x
        for layer in ((24, 1), (24, 3, 1, 24), (40, 3)):
            y = quantised(b, quantised_conv(b, rng, y, *layer), 0.02, 60)
        return quantised(b, b.unary("relu", b.add(y, side)), 0.037, 0)

    model, x = model_of(network, x=floats("n", 8, "h", "w")), normal(rng, 1, 8, 40, 50)
    [y], [expected] = run(model, cpu(), x), lite.Predictor(model, target="host", optimize=False).run(x)
    assert len(recorded) == 4 and not any("chain" in layer for layer in recorded)
    assert np.isclose(y, expected, atol=1e-5).mean() > 0.99  # a tie may round either way
    assert_allclose(y, expected, atol=2.1 * 0.037)
    assert_array_equal(run(model, cpu(1), x)[0], y)
