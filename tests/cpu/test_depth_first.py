"""Layers that run depth first, and the passes that fuse them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.graph import lowering
from tests.cpu.checks import assert_matches_host, conv, normal, random_layer, run, upsample
from tests.graphs import floats, model_of, ops_of


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 10))])
def test_a_random_fusion_is_right_and_the_same_on_any_threads(cpu, seed):
    rng = np.random.default_rng(seed)

    def network(b, x):
        for _ in range(6):
            x = b.unary(str(rng.choice(["relu", "hard_swish", "tanh"])), random_layer(b, rng, x))
        return x

    model = model_of(network, x=floats("n", 3, "h", "w"))
    x = normal(rng, 1 + seed % 2, 3, rng.integers(50, 90), rng.integers(100, 260))
    assert_matches_host(model, cpu(1), x, tolerance=5e-5)
    assert_array_equal(run(model, cpu(5), x), run(model, cpu(1), x))


@pytest.mark.parametrize(
    ("shape", "channels", "size"),
    [
        ((1, 256, 9, 9), 520, 1),
        ((1, 24, 61, 50), 40, 1),
        ((1, 32, 8, 230), 24, 3),
        ((3, 144, 13, 12), 200, 3),
        ((1, 136, 12, 15), 192, 3),
    ],
    ids=["channels", "rows", "tile columns", "wide Winograd", "half panels"],
)
def test_a_layer_that_threads_take_in_pieces_is_the_same_on_any_threads(cpu, rng, shape, channels, size):
    model = model_of(lambda b, x: b.unary("tanh", conv(b, rng, x, channels, size)), x=floats(*shape))
    x = normal(rng, *shape)
    x[0, 0, 5, 6] = 1e6  # Winograd's algorithm computes such a tile again
    [expected] = run(model, cpu(1), x)
    assert_allclose(expected, lite.Predictor(model, target="host").run(x)[0], atol=1e-3)
    for threads in (2, 7, 16):
        assert_array_equal(run(model, cpu(threads), x)[0], expected)


@pytest.mark.parametrize(
    ("groups", "stride", "dilation", "pad"),
    [(1, 1, 1, 2), (1, 3, 5, 0), (20, 2, 1, 2), (20, 1, 3, 700), (2, 1, 1, 700)],
)
def test_a_long_1d_convolution_is_the_same_on_any_threads(cpu, rng, groups, stride, dilation, pad):
    def network(b, x):
        weights = [b.constant(normal(rng, *shape)) for shape in ((20, 20 // groups, 5), (20,))]
        geometry = {"strides": [stride], "dilations": [dilation], "pads_before": [pad], "pads_after": [pad]}
        x = b.unary("relu", lowering.conv(b, x, b.constant(normal(rng, 20, 6, 3) / 4)))
        y = lowering.conv(b, x, *weights, groups=groups, **geometry)
        return b.unary("tanh", b.add(y, x) if (stride, pad) == (1, 2) else y)

    model, x = model_of(network, x=floats("n", 6, "t")), normal(rng, 2, 6, 2003)
    assert_matches_host(model, cpu(), x)
    assert_array_equal(run(model, cpu(5), x), run(model, cpu(1), x))


def channel_scale(b, rng, x):
    squeezed = b.unary("relu", conv(b, rng, b.reduce("mean", x, [2, 3], keep_dims=True), 4))
    return b.unary("sigmoid", conv(b, rng, squeezed, x.shape[1]))


def test_a_feature_pyramid_never_stores_an_upsampled_image(cpu, rng):
    def network(b, x):
        coarse = b.unary("relu", conv(b, rng, x, 20, 3, 2))
        lateral = conv(b, rng, x, 20)
        fine = b.add(b.add(lateral, b.mul(lateral, channel_scale(b, rng, lateral))), upsample(b, coarse, 2))
        side = b.unary("relu", conv(b, rng, coarse, 9))
        return conv(
            b,
            rng,
            b.concat([conv(b, rng, fine, 8, 3), upsample(b, b.mul(side, channel_scale(b, rng, side)), 2)], 1),
            9,
            3,
        )

    model = model_of(network, x=floats("n", 6, "h", "w"))
    assert not {"resize", "concat", "elementwise_chain"} & set(ops_of(lite.Predictor(model, target=cpu())))
    assert_matches_host(model, cpu(), normal(rng, 2, 6, 24, 38))


@pytest.mark.parametrize("feeds_layer", [True, False])
def test_a_concat_takes_the_norm_and_the_activation_after_it(cpu, rng, feeds_layer):
    def network(b, x):
        y = b.concat([conv(b, rng, x, 16), conv(b, rng, x, 21, 3), conv(b, rng, x, 32)], 1)
        y = b.unary("relu", b.add(b.mul(y, b.constant(normal(rng, 69, 1, 1))), b.constant(normal(rng, 69, 1, 1))))
        return conv(b, rng, y, 8, 3) if feeds_layer else b.add(conv(b, rng, y, 8), conv(b, rng, y, 8, 3))

    model, x = model_of(network, x=floats("n", 6, "h", "w")), normal(rng, 2, 6, 23, 38)
    assert not {"concat", "elementwise_chain"} & set(ops_of(lite.Predictor(model, target=cpu())))
    assert_matches_host(model, cpu(), x)
    assert_array_equal(run(model, cpu(7), x), run(model, cpu(1), x))


@pytest.mark.parametrize("tail", ["square", "also read", "larger", "open axis", "comparison"])
def test_what_follows_a_concat_may_use_it_in_any_way(cpu, rng, tail):
    def network(b, x, other):
        y, other = b.concat([conv(b, rng, x, 16), conv(b, rng, x, 16)], 1), conv(b, rng, other, 32)
        if tail == "comparison":
            return b.cast(b.binary("greater_than", b.unary("abs", y), -1), np.int32)
        z = b.unary("tanh", b.mul(y, y if tail == "square" else other))
        return b.add(conv(b, rng, z, 8), conv(b, rng, y, 8)) if tail == "also read" else conv(b, rng, z, 8)

    rows = {"larger": (1, 5), "open axis": ("h", "rows")}.get(tail, (5, 5))
    model = model_of(network, x=floats(2, 3, rows[0], 9), other=floats(2, 3, rows[1], 9))
    for sizes in [(5, 5), (1, 5), (5, 1)] if tail == "open axis" else [rows]:
        assert_matches_host(model, cpu(), *(normal(rng, 2, 3, size, 9) for size in sizes))


@pytest.mark.parametrize("channels", [3, "c"])
def test_a_first_convolution_reads_its_input_without_a_transpose(cpu, rng, channels):
    def network(b, x):
        return b.transpose(lowering.conv(b, x, b.constant(normal(rng, 8, 3, 3, 3))), (0, 2, 3, 1))

    model = model_of(network, x=floats("n", channels, "h", "w"))
    assert ops_of(lite.Predictor(model, target=cpu())) == ["layer_series"]
    assert_matches_host(model, cpu(), normal(rng, 2, 3, 9, 11))


def test_an_open_axis_of_one_still_broadcasts_inside_a_fusion(cpu, rng):
    def network(b, x, other):
        y = b.add(conv(b, rng, b.unary("relu", conv(b, rng, x, 8)), 8), upsample(b, conv(b, rng, other, 8), 2))
        return conv(b, rng, y, 5, 3)

    model = model_of(network, x=floats(1, 3, "h", "w"), other=floats(1, 3, "rows", "columns"))
    for height in (6, 1):
        assert_matches_host(model, cpu(), normal(rng, 1, 3, height, 8), normal(rng, 1, 3, 3, 4))


def test_two_upscaling_layers_interleave_their_result_once(cpu, rng):
    def network(b, x):
        for channels, strides in ((6, (2, 3)), (2, (2, 2))):
            weights = (b.constant(normal(rng, x.shape[1], channels, *strides)), b.constant(normal(rng, channels)))
            x = b.unary("tanh", b.apply(ops.ConvTransposeParam(strides=strides), x, *weights))
        return x

    model = model_of(network, x=floats(2, 5, "h", "w"))
    assert ops_of(lite.Predictor(model, target=cpu())).count("layer_series") == 1
    assert_matches_host(model, cpu(), normal(rng, 2, 5, 4, 7))


LINEAR = {
    "pointwise after a window": (lambda b, rng, x: conv(b, rng, conv(b, rng, x, 30, 3, 2), 6), True),
    "pointwise before a window": (lambda b, rng, x: conv(b, rng, conv(b, rng, x, 30, bias=False), 6, 3), True),
    "a bias before padding": (lambda b, rng, x: conv(b, rng, conv(b, rng, x, 30), 6, 3), False),
    "a bottleneck": (lambda b, rng, x: conv(b, rng, conv(b, rng, x, 2), 30), False),
}


@pytest.mark.parametrize("name", LINEAR)
def test_linear_convolutions_merge_only_where_that_is_right_and_cheaper(rng, name):
    network, merges = LINEAR[name]
    model = model_of(lambda b, x: network(b, rng, x), x=floats(1, 8, 7, 9))
    assert ("conv2d" in ops_of(lite.Predictor(model))) == merges
    assert_matches_host(model, lite.Context("cpu"), normal(rng, 1, 8, 7, 9))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_pointwise_convolution_moves_ahead_of_an_upsample(rng, mode):
    model = model_of(lambda b, x: conv(b, rng, upsample(b, x, 2, mode), 5), x=floats(1, 8, "h", "w"))
    placed = ops_of(lite.Predictor(model))
    assert placed.index("conv2d") < placed.index("resize")
    assert_matches_host(model, lite.Context("cpu"), normal(rng, 1, 8, 4, 5))
