"""Large products on Hopper, on the emulator and on a GPU, against NumPy in float64."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import lite_core as lite
from lite_core.ops import ClipParam, ConvParam, FcParam
from lite_core.testing import guarded
from lite_cuda.kernels import hopper_gemm, hopper_tiles
from tests.conftest import usable
from tests.cuda import emulator
from tests.graphs import floats, model_of


@pytest.fixture
def hopper(open_context, monkeypatch):
    """Opens a context whose products use hopper_gemm.cu from two rows on, and checks afterwards that one did."""
    monkeypatch.setattr(hopper_gemm, "row_threshold", lambda product, chip: 0)
    monkeypatch.setattr(hopper_gemm, "least_uses_of_copy", lambda product: 0)
    launched = set()

    def opened(precision, multiprocessors):
        context = open_context(precision, multiprocessors)
        if context.device.chip.capability != 90:
            pytest.skip("needs a Hopper GPU")
        build = context.device.graph

        def graph(nodes):
            launched.update(node.source.name for node in nodes)
            return build(nodes)

        monkeypatch.setattr(context.device, "graph", graph)
        return context

    yield opened
    assert not launched or "hopper_gemm" in launched


def exact(rng, *shape):
    """Multiples of 1/8, which the 16-bit types and TF32 hold exactly, as float32 does the sums of their products."""
    return rng.integers(-8, 9, shape) / 8


def dense(b, x, weight, bias=None):
    """The ReLU gives the product an input that is not the model's own, and so may be float16."""
    operands = [b.constant(array, np.float32) for array in (weight, bias) if array is not None]
    return b.apply(FcParam(), b.unary("relu", x), *operands)


def run(predictor, *inputs):
    with guarded(predictor.context):
        return predictor.run(*(x.astype(np.float32) for x in inputs))[0]


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "tf32"])
@pytest.mark.parametrize(("depth", "columns", "has_bias"), [(200, 328, True), (520, 136, False), (256, 771, True)])
def test_ragged_products_are_exact_at_any_number_of_rows(hopper, precision, depth, columns, has_bias, rng):
    weight, bias = exact(rng, depth, columns), exact(rng, columns) * has_bias
    model = model_of(lambda b, x: dense(b, x, weight, bias if has_bias else None), x=floats("rows", depth))
    predictor = lite.Predictor(model, target=hopper(precision, multiprocessors=6), strict=True)
    for rows in (2, 65, 577, 0, 191, 1, 300, 65):
        x = exact(rng, rows, depth)
        assert np.array_equal(run(predictor, x), np.maximum(x, 0) @ weight + bias)


@pytest.mark.parametrize(("precision", "depth"), [("float16", 203), ("bfloat16", 204), ("tf32", 202), ("tf32", 204)])
def test_rows_of_any_length_are_exact(hopper, precision, depth, rng):
    weight = exact(rng, depth, 136)
    model = model_of(lambda b, x: dense(b, x, weight), x=floats("rows", depth))
    inputs = [exact(rng, rows, depth) for rows in (70, 1, 0, 131)]
    inputs[0][41, 0] = np.nan
    assert_equals_host(model, hopper(precision, multiprocessors=4), inputs)


def test_a_model_s_float32_input_is_narrowed_on_the_way(hopper, rng):
    first, second = exact(rng, 72, 64), np.eye(64)[:, :8]
    model = model_of(lambda b, x: dense(b, b.linear(x, b.constant(first, np.float32)), second), x=floats("rows", 72))
    assert_equals_host(model, hopper("float16", 2), [exact(rng, 70, 72)])


def float32_product(context, weight):
    model = model_of(lambda b, x: b.linear(x, b.constant(weight, np.float32)), x=floats("rows", len(weight)))
    return lite.Predictor(model, target=context, strict=True)


@pytest.mark.parametrize("mean", [0, 3])
def test_float32_on_the_tensor_cores_is_as_accurate_as_float32(hopper, mean, rng):
    """With a mean, all products are positive, and truncated sums would drift. The rows span float32's range."""
    weight, x = (rng.normal(mean, 1, shape).astype(np.float32) for shape in ((333, 200), (70, 333)))
    x *= np.logspace(-28, 28, 70, dtype=np.float32)[:, None]
    expected = x.astype(np.float64) @ weight
    errors = run(float32_product(hopper("float32", 4), weight), x) - expected
    assert (np.linalg.norm(errors, axis=1) < 2.5e-7 * np.linalg.norm(expected, axis=1)).all()


def test_float32_on_the_tensor_cores_keeps_every_bit_of_either_factor(hopper, rng):
    values, context = rng.standard_normal((64, 64), np.float32), hopper("float32", 2)
    values[0, :2] = np.finfo(np.float32).max, np.finfo(np.float32).min
    assert np.array_equal(run(float32_product(context, np.eye(64)), values), values)
    assert np.array_equal(run(float32_product(context, values), np.eye(64)), values)


def test_float32_on_the_tensor_cores_keeps_infinities(hopper, rng):
    weight, x = exact(rng, 64, 64), exact(rng, 64, 64)
    x[:3, 0], x[3, :2], weight[0, :2] = (np.inf, -np.inf, np.nan), np.inf, (np.inf, -np.inf)
    with np.errstate(invalid="ignore"):
        expected = (x[:, :, None] * weight).sum(1)
    assert np.array_equal(run(float32_product(hopper("float32", 2), weight), x), expected, equal_nan=True)


def test_layers_that_differ_only_in_their_sizes_share_a_kernel():
    def network(b, x):
        for depth in (512, 1024, 512, 1024):
            x = dense(b, x, np.ones((x.shape[1], depth + 512), np.float32))
        return x

    context = emulator.context(emulator.Planner, precision="tf32")
    lite.Predictor(model_of(network, x=floats("rows", 520)), target=context).run(np.zeros((2048, 520), np.float32))
    sources = [node.source for node in context.device.last_run if node.source.name == "hopper_gemm"]
    assert len(sources) == 4 and sources[0] == sources[2]


@pytest.mark.parametrize("height", [64, 128, 192])
def test_every_size_of_tile_is_exact(hopper, height, monkeypatch, rng):
    monkeypatch.setattr(hopper_gemm, "useful_widths", lambda columns, widths: widths)
    monkeypatch.setattr(hopper_tiles.Tiler, "_best_tile", lambda tiler, rows: (0, height, tiler.widths[rows % 7]))
    weight, bias, identity = exact(rng, 256, 408), exact(rng, 408), np.eye(408)
    model = model_of(lambda b, x: dense(b, dense(b, x, weight, bias), identity), x=floats("rows", 256))
    predictor = lite.Predictor(model, target=hopper("float16", multiprocessors=2), strict=True)
    for rows in range(height + 10, height + 17):
        x = exact(rng, rows, 256)
        assert np.array_equal(run(predictor, x), np.maximum(np.maximum(x, 0) @ weight + bias, 0).astype(np.float16))


def test_tiles_past_the_first_band_of_rows_are_exact(hopper, rng):
    weight = exact(rng, 200, 392)
    model = model_of(lambda b, x: dense(b, x, weight), x=floats("rows", 200))
    x = exact(rng, 3500, 200)
    assert np.array_equal(run(lite.Predictor(model, target=hopper("float16", 6)), x), np.maximum(x, 0) @ weight)


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "tf32"])
def test_a_transformer_s_mlp_with_gelu_and_a_residual_matches_scipy(hopper, precision, rng):
    up, down = rng.normal(0, 0.07, (200, 424)), rng.normal(0, 0.05, (424, 200))
    up_bias, down_bias = rng.normal(size=424), rng.normal(size=200)

    def network(b, x):
        hidden = b.unary("gelu", dense(b, x, up, up_bias))
        return b.add(x, b.apply(FcParam(), hidden, *(b.constant(array, np.float32) for array in (down, down_bias))))

    predictor = lite.Predictor(model_of(network, x=floats("n", "length", 200)), target=hopper(precision, 4))
    for shape in ((2, 197, 200), (3, 11, 200)):
        x = rng.standard_normal(shape, np.float32)
        hidden = np.maximum(x, 0) @ up + up_bias
        expected = x + hidden * special.ndtr(hidden) @ down + down_bias
        assert_allclose(run(predictor, x), expected, rtol=0, atol=3e-3 * (2**3 if precision == "bfloat16" else 1))


def test_a_pointwise_convolution_reads_operands_of_every_kind(hopper, rng):
    weight, floor = exact(rng, 264, 256), exact(rng, 264, 1, 1)

    def network(b, x, gate, other):
        y = b.apply(ConvParam(), b.unary("relu", x), b.constant(weight[:, :, None, None], np.float32))
        return b.add(b.mul(b.binary("elementwise_max", y, b.constant(floor, np.float32)), gate), other)

    model = model_of(
        network, x=floats("n", 256, "h", "w"), gate=floats("n", 264, 1, 1), other=floats("n", 264, "h", "w")
    )
    x, gate, other = exact(rng, 3, 256, 7, 9), exact(rng, 3, 264, 1, 1), exact(rng, 3, 264, 7, 9)
    expected = np.maximum(np.einsum("nchw,oc->nohw", np.maximum(x, 0), weight), floor) * gate + other
    assert np.array_equal(run(lite.Predictor(model, target=hopper("float16", 4)), x, gate, other), expected)


def convolve(b, x, weight, **geometry):
    return b.apply(ConvParam(**geometry), b.unary("relu", x), b.constant(weight, np.float32))


def assert_equals_host(model, context, inputs):
    predictor, host = lite.Predictor(model, target=context, strict=True), lite.Predictor(model, target="host")
    for x in inputs:
        assert np.array_equal(run(predictor, x), host.run(x.astype(np.float32))[0], equal_nan=True)


@pytest.mark.parametrize(
    ("precision", "weight", "geometry"),
    [
        ("float16", (64, 64, 3, 3), {"pads_before": (1, 1), "pads_after": (1, 1)}),
        ("float16", (200, 48, 2, 3), {"strides": (2, 3), "pads_before": (0, 2), "pads_after": (3, 1)}),
        ("tf32", (88, 56, 1, 2), {"dilations": (1, 4), "pads_before": (1, 3), "pads_after": (0, 2)}),
        ("bfloat16", (72, 112, 3, 1), {"dilations": (9, 1), "pads_before": (9, 0), "pads_after": (9, 0)}),
        ("tf32", (80, 132, 1, 1), {"strides": (2, 2)}),
        ("float16", (64, 45, 2, 3), {"pads_before": (1, 1), "pads_after": (0, 1)}),
    ],
)
def test_convolutions_are_exact_at_any_size_of_image(hopper, precision, weight, geometry, rng):
    weight, channels = exact(rng, *weight), weight[1]
    model = model_of(lambda b, x: convolve(b, x, weight, **geometry), x=floats("n", channels, "h", "w"))
    inputs = [exact(rng, n, channels, h, w) for n, h, w in ((3, 14, 11), (5, 1, 1), (0, 4, 4), (1, 2, 75))]
    inputs[0][1, 0, 5, 0] = np.nan
    assert_equals_host(model, hopper(precision, multiprocessors=2), inputs)


@pytest.mark.parametrize("precision", ["float16", "tf32"])
def test_blocks_with_a_projection_and_with_a_residual_are_exact(hopper, precision, rng):
    shapes = (64, 200, 1, 1), (208, 64, 1, 1), (208, 200, 1, 1), (208, 208, 1, 1), (8, 208, 1, 1)
    narrow, wide, projection, same, last = (np.trunc(exact(rng, *shape)) for shape in shapes)

    def network(b, x):
        y = convolve(b, convolve(b, x, narrow, strides=(2, 2)), wide)
        y = b.apply(ClipParam(0, 4), b.add(y, convolve(b, x, projection, strides=(2, 2))))
        return convolve(b, b.add(y, b.apply(ConvParam(), y, b.constant(same, np.float32))), last)

    model = model_of(network, x=floats("n", 200, "h", "w"))
    assert_equals_host(model, hopper(precision, 2), [np.trunc(exact(rng, 3, 200, size, 19)) for size in (2, 15)])


def test_a_narrow_convolution_finds_its_residuals_between_the_dropped_rows(hopper, rng):
    weight, last = np.trunc(exact(rng, 64, 64, 3, 3)), np.trunc(exact(rng, 8, 64, 1, 1))

    def network(b, x):
        y = convolve(b, x, np.eye(64)[:, :, None, None])
        return convolve(b, b.mul(b.add(y, convolve(b, y, weight, pads_before=(1, 1), pads_after=(1, 1))), x), last)

    model = model_of(network, x=floats("n", 64, "h", "w"))
    assert_equals_host(model, hopper("float16", 2), [np.trunc(exact(rng, 2, 64, 9, width)) for width in (3, 23)])


def test_tf32_rounds_both_factors_rather_than_truncating_them(hopper):
    almost = 1 + 0.75 * 2**-10
    model = model_of(lambda b, x: dense(b, x, almost * np.eye(256)), x=floats(70, 256))
    assert (run(lite.Predictor(model, target=hopper("tf32", 2)), np.full((70, 256), almost)) == (1 + 2**-10) ** 2).all()


def test_a_nan_stays_in_its_own_row(hopper, rng):
    weight, x = exact(rng, 200, 328), exact(rng, 100, 200)
    x[41, 0] = np.nan  # next in memory to the ragged end of the row before
    model = model_of(lambda b, x: b.linear(b.unary("abs", x), b.constant(weight, np.float32)), x=floats("rows", 200))
    assert np.array_equal(run(lite.Predictor(model, target=hopper("float16", 4)), x), abs(x) @ weight, equal_nan=True)


@pytest.mark.gpu
@pytest.mark.parametrize(("depth", "columns"), [(768, 2304), (3072, 768), (1000, 1000)])
def test_products_that_fill_the_gpu_are_exact_on_every_call(depth, columns, rng):
    weight, bias = exact(rng, depth, columns), exact(rng, columns)
    model = model_of(lambda b, x: dense(b, x, weight, bias), x=floats("rows", depth))
    predictor = lite.Predictor(model, target=usable("cuda"), precision="float16", strict=True)
    for rows in (1576, 6304, 3, 1025):
        x = exact(rng, rows, depth)
        expected = np.maximum(x, 0) @ weight + bias
        assert all(np.array_equal(run(predictor, x), expected) for _ in range(5))


@pytest.mark.parametrize(
    ("capability", "precision", "rows", "depth", "columns", "kernel"),
    [
        (90, "float16", 1576, 768, 768, "hopper_gemm"),
        (90, "tf32", 1576, 768, 768, "hopper_gemm"),
        (90, "float32", 1576, 768, 768, "hopper_gemm"),
        (90, "float32", 128, 768, 768, "gemm"),
        (90, "float32", 9000, 768, 128, "gemm"),
        (80, "float16", 1576, 768, 768, "gemm"),
        (100, "float16", 1576, 768, 768, "gemm"),
        (90, "float16", 16, 768, 768, "gemm"),
        (90, "float16", 9000, 2048, 56, "gemm"),
        (90, "float16", 9000, 32, 2048, "gemm"),
        (90, "float16", 1576, 763, 768, "hopper_gemm"),
        (90, "float16", 9000, 764, 64, "gemm"),
        (90, "float16", 1576, 768, 764, "hopper_gemm"),
    ],
)
def test_only_large_products_on_hopper_use_it(capability, precision, rows, depth, columns, kernel):
    context = emulator.context(emulator.Planner, attrs.evolve(emulator.H100, capability=capability), precision)
    model = model_of(lambda b, x: dense(b, x, np.ones((depth, columns))), x=floats("rows", depth))
    lite.Predictor(model, target=context).run(np.zeros((rows, depth), np.float32))
    assert context.device.last_run[-1].source.name == kernel
