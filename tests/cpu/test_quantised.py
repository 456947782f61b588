"""Quantised layers run on integers, and tensors between them stay bytes.

Most scales here are powers of two, so that `host` computes the graph as written exactly, and every byte must agree.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core import TensorType, ops
from lite_cpu.commands import CpuCommands
from tests.cpu.checks import assert_matches_host, normal, run, upsample
from tests.graphs import floats, model_of

U8, S8 = np.uint8, np.int8


@pytest.fixture
def recorded(monkeypatch):
    """The name of each command, or for a layer the types that it reads and writes."""
    names, add = [], CpuCommands.add

    def spy(commands, command, **fields):
        for layer in fields.get("layers", ()):
            names.append(">".join("u8" if layer.get(name) else "f32" for name in ("type", "out_type")))
        names.extend([command] * (command != "layers"))
        add(commands, command, **fields)

    monkeypatch.setattr(CpuCommands, "add", spy)
    return names


def quantise(b, x, scale=1 / 32, zero_point=99, dtype=U8, **rounding):
    return b.apply(ops.QuantiseParam(**rounding), x, b.constant(scale, "f"), b.constant(zero_point, dtype))


def dequantise(b, q, scale=1 / 32, zero_point=99):
    return b.apply(ops.DequantiseParam(), q, b.constant(scale, "f"), b.constant(zero_point, q.dtype))


def rounded(b, x, scale=1 / 32, zero_point=99, dtype=U8):
    return dequantise(b, quantise(b, x, scale, zero_point, dtype), scale, zero_point)


def weights(b, rng, shape, dtype=S8, has_zero_points=False, scale_shape=(-1,)):
    """Integers, scales, zero points and a bias, for results of about the size of the input."""
    low, outputs, size = np.iinfo(dtype).min, shape[0], np.prod(shape[1:])
    scales = rng.choice([-1, 1, 2], outputs) / 2 ** np.round(7 + np.log2(size) / 2)
    zero_points = rng.integers(64, 192, outputs) if has_zero_points else np.full(outputs, 128)
    return [
        b.constant(rng.integers(256, size=shape) + low, dtype),
        b.constant(scales.reshape(scale_shape), "f"),
        b.constant(zero_points.reshape(scale_shape) + low, dtype),
        b.constant(rng.integers(-32, 32, outputs) / 32, "f"),
    ]


def conv(b, rng, x, channels, size=1, stride=1, groups=1, dilation=1, pads=None, **kind):
    window, strides, dilations = (np.broadcast_to(each, 2).tolist() for each in (size, stride, dilation))
    pads = pads or [k // 2 * d for k, d in zip(window, dilations)] * 2
    param = ops.QuantisedConvParam(
        strides=strides, dilations=dilations, pads_before=pads[:2], pads_after=pads[2:], groups=groups
    )
    return b.apply(param, x, *weights(b, rng, (channels, x.shape[1] // groups, *window), **kind))


def fc(b, rng, x, columns, **kind):
    return b.apply(ops.QuantisedFcParam(), x, *weights(b, rng, (columns, x.shape[-1]), scale_shape=(-1, 1), **kind))


def assert_exact(model, context, *inputs):
    expected = lite.Predictor(model, target="host", optimize=False).run(*inputs)
    for y, wanted in zip(run(model, context, *inputs), expected, strict=True):
        assert_array_equal(y, wanted, strict=True)


def on_images(network, channels):
    return model_of(network, x=floats("n", channels, "h", "w"))


def without_copies(recorded):
    return [name for name in recorded if name != "copy"]


@pytest.mark.extensions
@pytest.mark.parametrize(
    ("depth", "columns", "dtype", "has_zero_points"), [(1, 5, S8, False), (70, 33, U8, True), (1540, 130, S8, False)]
)
def test_a_product_is_exact(cpu, rng, recorded, depth, columns, dtype, has_zero_points):
    def network(b, x):
        return fc(b, rng, rounded(b, x), columns, dtype=dtype, has_zero_points=has_zero_points)

    model = model_of(network, x=floats("n", depth))
    for rows in (1, 211):
        assert_exact(model, cpu(), normal(rng, rows, depth) * 2)
    assert set(recorded) == {"f32>u8", "u8>f32"}


CONVOLUTIONS = {
    "pointwise": (24, {"channels": 88}),
    "strided pointwise": (24, {"channels": 19, "stride": 2, "pads": (1, 2, 0, 3)}),
    "3x3": (70, {"channels": 40, "size": 3, "dtype": U8, "has_zero_points": True}),
    "strided": (16, {"channels": 70, "size": (4, 3), "stride": (3, 2), "pads": (0, 1, 3, 0)}),
    "dilated": (5, {"channels": 16, "size": 3, "stride": (2, 1), "dilation": (3, 4)}),
    "planar": (3, {"channels": 20, "size": 7, "stride": 2, "has_zero_points": True}),
    "groups": (12, {"channels": 40, "size": 3, "groups": 2, "has_zero_points": True}),
    "wide groups": (56, {"channels": 280, "size": 3, "stride": 2, "groups": 2, "has_zero_points": True}),
    "narrow groups": (24, {"channels": 48, "size": 3, "groups": 24}),
    "depthwise": (88, {"channels": 88, "size": 3, "groups": 88}),
    "strided depthwise": (300, {"channels": 300, "size": 3, "stride": 2, "groups": 300, "dtype": U8}),
    "sliding depthwise": (80, {"channels": 80, "size": 3, "groups": 80, "pads": (2, 3, 0, 4), "has_zero_points": True}),
    "sliding by two": (144, {"channels": 144, "size": 3, "stride": 2, "groups": 144, "pads": (0, 0, 1, 1)}),
    "sliding by two columns": (16, {"channels": 16, "size": 3, "stride": (3, 2), "dilation": (2, 1), "groups": 16}),
    "5x5 depthwise": (19, {"channels": 19, "size": 5, "stride": (2, 1), "groups": 19, "has_zero_points": True}),
    "dilated depthwise": (8, {"channels": 8, "size": (5, 2), "dilation": 2, "groups": 8}),
}


@pytest.mark.extensions
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_a_convolution_is_exact_and_pads_with_the_zero_point(cpu, rng, recorded, case):
    channels, layer = CONVOLUTIONS[case]
    model = on_images(lambda b, x: quantise(b, b.unary("relu", conv(b, rng, rounded(b, x), **layer))), channels)
    assert_exact(model, cpu(), normal(rng, 2, channels, 9, 22))
    assert without_copies(recorded) == ["f32>u8", "u8>u8"]


@pytest.mark.extensions
@pytest.mark.parametrize(
    ("channels", "size", "layer"),
    [
        (68, (12, 23), {"channels": 153, "pads": (0, 2, 1, 0)}),
        (64, (7, 139), {"channels": 32, "dtype": U8, "has_zero_points": True}),
        (260, (16, 11), {"channels": 30}),
    ],
)
def test_convolutions_large_enough_for_winograd_are_exact(cpu, rng, channels, size, layer):
    def network(b, x):
        y = rounded(b, conv(b, rng, rounded(b, x), size=3, **layer))
        return conv(b, rng, y, 32, 3)

    assert_exact(on_images(network, channels), cpu(), normal(rng, 1, channels, *size))


@pytest.mark.extensions
@pytest.mark.parametrize("weight_zero_point", [0, 127])
def test_winograd_is_exact_on_extreme_bytes(cpu, rng, weight_zero_point):
    """Constant areas give the largest sums, and areas of random ends the largest transforms."""
    weight = np.broadcast_to(rng.choice([-128, 127], (32, 1, 3, 3)), (32, 256, 3, 3)).copy()
    weight[0], weight[1] = -128, 127
    x = np.broadcast_to(rng.choice(np.array([0, 255], U8), (16, 16)), (1, 256, 16, 16)).copy()
    x[..., :4, :4], x[..., :4, -4:] = 0, 255

    def network(b, x):
        operands = b.constant(weight, S8), b.constant([1] * 32, "f"), b.constant([weight_zero_point] * 32, S8)
        return b.apply(ops.QuantisedConvParam(), dequantise(b, x, 1, 3), *operands)

    (y,) = run(model_of(network, x=TensorType(x.dtype, x.shape)), cpu(), x)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(int) - 3, (3, 3), (2, 3))
    sums = np.einsum("nchwyx,ocyx->nohw", windows, weight - weight_zero_point)
    assert_array_equal(y, sums.astype(np.float32), strict=True)


@pytest.mark.parametrize("groups", [1, 8])
def test_a_long_row_is_split_among_threads(cpu, rng, groups):
    model = on_images(lambda b, x: quantise(b, conv(b, rng, rounded(b, x), 8, (1, 5), groups=groups)), 8)
    assert_exact(model, cpu(), normal(rng, 2, 8, 1, 1501))


@pytest.mark.parametrize("groups", [1, 20])
def test_a_float_result_has_the_usual_epilogue_and_the_range_may_be_computed(cpu, rng, recorded, groups):
    def network(b, x):
        scale, zero_point = b.apply_all(ops.QuantisationRangeParam(), x)
        real = b.apply(ops.DequantiseParam(), b.apply(ops.QuantiseParam(), x, scale, zero_point), scale, zero_point)
        return b.unary("gelu", b.unary("relu", b.add(conv(b, rng, real, 20, 3, groups=groups), x)))

    assert_matches_host(on_images(network, 20), cpu(), normal(rng, 2, 20, 7, 9) + 1)
    assert without_copies(recorded)[-1] == "u8>f32"


def test_dynamically_quantised_layers_need_no_transposes_between_them(cpu, rng):
    def network(b, x):
        for _ in range(2):
            scale, zero_point = b.apply_all(ops.QuantisationRangeParam(), x)
            q = b.apply(ops.QuantiseParam(), x, scale, zero_point)
            x = b.unary("relu", conv(b, rng, b.apply(ops.DequantiseParam(), q, scale, zero_point), 8))
        return b.transpose(x, (0, 2, 3, 1))

    model = on_images(network, 3)
    assert_matches_host(model, cpu(), normal(rng, 1, 3, 4, 5))
    assert "transpose" not in [placed.op for placed in lite.Predictor(model, target=cpu()).placement]


def swish(b, x):
    return b.mul(x, rounded(b, b.unary("sigmoid", x), 1 / 256, 0))


def pooled(b, x, kind, **settings):
    return b.apply(ops.PoolParam(kind, (3, 3), strides=(2, 2), pads_before=(1, 1), **settings), x)


# What follows a layer's real values y, given the dequantised input x, and how many layers all that takes.
ENDINGS = {
    "clip": (lambda b, x, y: b.clip(y, -0.3, 1.7), 1),
    "hard swish": (lambda b, x, y: b.unary("hard_swish", y), 1),
    "channel scale": (lambda b, x, y: b.add(b.mul(y, b.constant(np.arange(40).reshape(-1, 1, 1) / 8, "f")), 0.5), 1),
    "residual": (lambda b, x, y: b.unary("relu", b.add(x, y)), 1),
    "quantised residual": (lambda b, x, y: b.unary("relu", b.add(x, rounded(b, y, 1 / 64, 131))), 1),
    "table": (lambda b, x, y: swish(b, rounded(b, y)), 1),
    "table and residual": (lambda b, x, y: b.add(rounded(b, swish(b, rounded(b, y)), 1 / 64, 20), x), 1),
    "max pool": (lambda b, x, y: pooled(b, y, "max"), 2),
    "quantised max pool": (lambda b, x, y: pooled(b, rounded(b, y, 1 / 8), "max"), 2),
    "average pool": (lambda b, x, y: pooled(b, rounded(b, y), "avg", exclusive=False), 2),
    "mean": (lambda b, x, y: b.reduce("mean", rounded(b, y), (2, 3), keep_dims=True), 2),
    "concat": (lambda b, x, y: b.concat([y, x], 1), 2),
    "upsampling": (lambda b, x, y: upsample(b, rounded(b, y), 2), 2),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_tensors_stay_bytes(cpu, rng, recorded, ending):
    finish, layers = ENDINGS[ending]

    def network(b, x):
        x = rounded(b, x)
        return quantise(b, finish(b, x, conv(b, rng, x, 40)), 1 / 16, 77)

    model, x = on_images(network, 40), normal(rng, 2, 40, 8, 16)
    [y], [expected] = run(model, cpu(), x), lite.Predictor(model, target="host", optimize=False).run(x)
    assert np.abs(y.astype(int) - expected).max() <= 1
    assert (y != expected).mean() <= (1e-3 if ending == "hard swish" else 0)  # a sixth is no power of two
    assert without_copies(recorded) == ["f32>u8", *["u8>u8"] * layers]


@pytest.mark.extensions
def test_a_residual_block_after_a_relu_is_exact(cpu, rng):
    """With no zero point to correct for and no bounds but a byte's, whole vectors take shorter loops."""

    def network(b, x):
        x = rounded(b, x, zero_point=0)
        y = rounded(b, conv(b, rng, rounded(b, conv(b, rng, x, 64), zero_point=0), 152), 1 / 16, 131)
        return quantise(b, b.unary("relu", b.add(y, x)), 1 / 8, 0)

    assert_exact(on_images(network, 152), cpu(), normal(rng, 1, 152, 7, 9) * 4)


def test_each_image_has_its_own_channel_scale(cpu, rng, recorded):
    model = model_of(
        lambda b, x, gate: quantise(b, b.mul(rounded(b, x), gate)),
        x=floats("n", "h", 5, 21),
        gate=floats("n", 1, 1, 21),
    )
    assert_exact(model, cpu(), normal(rng, 3, 7, 5, 21), np.round(normal(rng, 3, 1, 1, 21) * 16) / 16)
    assert recorded == ["f32>u8", "u8>u8"]


ROUNDINGS = [{}, {"ties": "away", "multiplies": True, "limits": (-127, 127)}, {"limits": (-8, 7)}]


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_signed_bytes_are_rounded_as_the_model_says(cpu, rng, recorded, rounding):
    def network(b, x, q):
        scale = 32 if rounding.get("multiplies") else 1 / 32
        x = dequantise(b, quantise(b, x, scale, -3, S8, **rounding), zero_point=-3)
        y = b.add(fc(b, rng, x, 4), dequantise(b, q, 1 / 64, 5))
        return dequantise(b, quantise(b, y, scale, 1, S8, **rounding), zero_point=1)

    model = model_of(network, x=floats("n", 1), q=TensorType(S8, ("n", 4)))
    assert_exact(model, cpu(), np.arange(-300, 300, dtype="f")[:, None] / 64, rng.integers(-128, 128, (600, 4), S8))
    assert "u8>u8" in recorded


@pytest.mark.parametrize("in_chain", [False, True])
@pytest.mark.parametrize("scale", [0.3, -7, 1e-30, 1e30])
def test_floats_are_quantised_exactly(cpu, rng, recorded, scale, in_chain):
    """Even next to a tie, where multiplying by the reciprocal would not do."""
    ties = ((np.arange(-200, 200) + 0.5) * np.float32(scale)).astype("f")
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2), np.float32([np.inf, -np.inf, 3e38])])
    assert_exact(
        model_of(lambda b, x: quantise(b, b.unary("negative", x) if in_chain else x, scale), x=floats("n")), cpu(), x
    )
    assert recorded == ["elementwise" if in_chain else "f32>u8"]


@pytest.mark.parametrize("shape", [(), (0, 5), (3, 0), (2, 3, 1, 70), (1, 2, 2, 3, 5)])
def test_tables_and_sums_take_any_shape(cpu, rng, shape):
    def network(b, x, y):
        return quantise(b, b.add(rounded(b, b.unary("abs", rounded(b, x)), 1 / 8), rounded(b, y)))

    kind = floats(*"abcde"[: len(shape)])
    assert_exact(model_of(network, x=kind, y=kind), cpu(), normal(rng, *shape), normal(rng, *shape))


def test_a_large_multiplier_saturates(cpu, rng):
    model = model_of(lambda b, x: quantise(b, fc(b, rng, rounded(b, x, zero_point=0), 70), 2.0**-40), x=floats("n", 8))
    assert_exact(model, cpu(), normal(rng, 30, 8))


@pytest.mark.parametrize(("depth", "precision"), [(66_000, "int8"), (67_000, "float32")])
def test_sums_that_could_overflow_are_not_left_to_int32(cpu, depth, precision):
    def network(b, q):
        operands = np.full((2, depth), 127, S8), np.ones((2, 1), "f"), np.zeros((2, 1), S8)
        return b.apply(ops.QuantisedFcParam(), dequantise(b, q, 1, 0), *map(b.constant, operands))

    predictor = lite.Predictor(model_of(network, q=TensorType(U8, (1, depth))), target=cpu(), strict=True)
    assert predictor.run(np.full((1, depth), 255, U8))[0] == pytest.approx(depth * 127 * 255, rel=1e-3)
    assert predictor.placement[-1].precision == precision


@pytest.mark.extensions
def test_a_network_runs_depth_first_and_is_the_same_on_any_number_of_threads(cpu, rng, recorded):
    def network(b, x):
        x = rounded(b, pooled(b, rounded(b, conv(b, rng, rounded(b, x), 24, 3)), "max"))
        y = x
        for layer in ({"channels": 48}, {"channels": 48, "size": 3, "groups": 48}, {"channels": 24, "size": 3}):
            y = rounded(b, conv(b, rng, y, **layer), zero_point=60)
        return quantise(b, b.unary("relu", b.add(y, x)), zero_point=0)

    model, x = on_images(network, 3), normal(rng, 1, 3, 150, 130)
    assert_exact(model, cpu(), x)
    assert without_copies(recorded) == ["f32>u8", *["u8>u8"] * 5]
    assert_array_equal(run(model, cpu(1), x)[0], run(model, cpu(2), x)[0])
