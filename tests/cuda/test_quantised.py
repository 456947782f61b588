"""Layers whose weights stay packed, on the emulator and on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.ops import BlockFormat
from lite_core.testing import guarded
from lite_cuda.kernels.quantised import QuantisedConv
from tests.cuda import emulator
from tests.cuda.test_kernels import TOLERANCES
from tests.graphs import floats, model_of, ops_of
from tests.onnx.graphs import check, parsed, reference_session, saved

CODEBOOK = np.sort(np.random.default_rng(0).standard_normal(16, np.float32)).tolist()
# The format, the weights' type, and the type of a zero point for each block or else the one for all.
FORMS = {
    "int8": (BlockFormat(8), np.int8, 0),
    "uint8 in blocks": (BlockFormat(8, 48), np.uint8, np.uint8),
    "int8 with zero points": (BlockFormat(8), np.int8, np.int8),
    "4 bits": (BlockFormat(4, 32), np.uint8, 8),
    "4 bits in small blocks": (BlockFormat(4, 16), np.uint8, np.uint8),
    "4 bits with float zero points": (BlockFormat(4, 128), np.uint8, np.float32),
    "a codebook": (BlockFormat(4, 64, CODEBOOK), np.uint8, 0),
    "2 bits": (BlockFormat(2, 16), np.uint8, 2),
}


class Layer:
    """A `quantised_fc`, and its real weights as [depth, columns]."""

    def __init__(self, form, depth, columns, rng, scale_type=np.float32):
        packing, dtype, zero = FORMS[form]
        low, blocks = np.iinfo(dtype).min, packing.blocks(depth)
        values = rng.integers(low, low + (1 << packing.bits), (columns, depth), dtype)
        scales = rng.choice([-0.7, -0.3, 0.2, 0.9], (columns, blocks)) / np.sqrt(depth) / 2 ** (packing.bits - 2)
        scales = scales.astype(scale_type).astype(np.float32)
        zero_points = np.array(zero, dtype) if isinstance(zero, int) else None
        if zero_points is None:
            zero_points = rng.uniform(low, low + (1 << packing.bits) - 1, scales.shape).astype(zero)
        self.param, self.operands = ops.QuantisedFcParam(packing), (packing.packed(values), scales, zero_points)
        block = np.arange(depth) // (packing.block_size or depth)
        numbers = np.take(packing.codebook, values) if packing.codebook else values.astype(float)
        self.real = ((numbers - np.broadcast_to(zero_points, scales.shape)[:, block]) * scales[:, block]).T

    def __call__(self, b, x, *bias):
        return b.apply(self.param, x, *map(b.constant, (*self.operands, *bias)))


@pytest.fixture
def small_convolutions(monkeypatch):
    """Keeps their weights packed too, since large ones take the emulator long."""
    monkeypatch.setattr(QuantisedConv, "fewest_weights", 1)


def assert_near(actual, expected, precision):
    assert_allclose(actual, expected, rtol=0, atol=TOLERANCES[precision] * abs(expected).max())


def check_product(context, layer, row_counts, rng):
    (depth, columns), precision = layer.real.shape, context.device.precision
    bias = rng.standard_normal(columns, np.float32)

    def network(b, x, residual):
        return b.unary("relu", b.add(layer(b, b.unary("tanh", x), bias), residual))

    model = model_of(network, x=floats("rows", depth), residual=floats("rows", columns))
    predictor = lite.Predictor(model, target=context, strict=True)
    shown = predictor.placement[-1].precision
    assert shown.startswith(precision) and shown.endswith(f" with {layer.param.format.bits}-bit weights")
    for rows in row_counts:
        x, residual = (rng.standard_normal((rows, size), np.float32) for size in (depth, columns))
        with guarded(context):
            [y] = predictor.run(x, residual)
        assert_near(y, np.maximum(np.tanh(x) @ layer.real + bias + residual, 0), precision)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_weights_on_ragged_sizes(open_context, form, precision, rng):
    layer = Layer(form, 1101, 61, rng, scale_type=precision)
    check_product(open_context(precision), layer, (1, 3, 17), rng)


@pytest.mark.parametrize(("precision", "form"), list(zip(TOLERANCES, ["4 bits", "a codebook", "int8", "4 bits"])))
def test_every_kernel_and_tile_as_the_rows_grow_and_shrink(open_context, precision, form, rng):
    check_product(open_context(precision, multiprocessors=8), Layer(form, 1032, 264, rng), (1, 20, 40, 70, 300, 2), rng)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("form", ["uint8 in blocks", "int8 with zero points", "4 bits in small blocks"])
def test_few_rows_on_the_tensor_cores(open_context, form, precision, rng):
    check_product(open_context(precision), Layer(form, 2120, 33, rng), (1, 3), rng)


def test_a_wide_layer_with_few_rows(open_context, rng):
    check_product(open_context(multiprocessors=2), Layer("4 bits", 160, 1021, rng), (1, 4, 7, 9), rng)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize(("window", "groups", "dtype"), [(3, 1, np.int8), (3, 2, np.uint8), (1, 1, np.uint8)])
@pytest.mark.usefixtures("small_convolutions")
def test_a_convolution_matches_that_of_the_real_weights(open_context, precision, window, groups, dtype, rng):
    outputs, channels = 122, 540 // window**2
    weight, zero_point = (rng.integers(0, 256, n).astype(dtype) for n in ((outputs, channels, window, window), outputs))
    scale, bias = rng.uniform(1e-4, 1e-3, outputs).astype("f"), rng.standard_normal(outputs, "f")
    real = (weight - np.float32(zero_point)[:, None, None, None]) * scale[:, None, None, None]
    conv = ops.ConvParam(strides=(1, 1 + window // 2), pads_before=(window // 2, 0), groups=groups)

    def model(param, *weights):
        x = floats(1, channels * groups, "h", "w")
        return model_of(lambda b, x: b.apply(param, b.unary("tanh", x), *map(b.constant, (*weights, bias))), x=x)

    context = open_context(precision, multiprocessors=2)
    predictor = lite.Predictor(model(ops.QuantisedConvParam.like(conv), weight, scale, zero_point), target=context)
    assert "quantised_conv2d" in ops_of(predictor)
    for size in ((window, window), (9, 23)):
        x = rng.standard_normal((1, channels * groups, *size), np.float32)
        with guarded(context):
            assert_near(*predictor.run(x), *lite.Predictor(model(conv, real), target="host").run(x), precision)


def test_matmul_n_bits_matches_onnx_runtime(open_context, tmp_path, rng):
    graph = """(float[n,300] x) => (float y) {
        y = com.microsoft.MatMulNBits<K=300, N=250, bits=4, block_size=64>(x, w, s, z) }"""
    weight, zero_points = (rng.integers(0, 256, shape, np.uint8) for shape in ((250, 5, 32), (250, 3)))
    model = parsed(graph, domains=["com.microsoft"], w=weight, s=rng.random((250, 5), np.float32), z=zero_points)
    inputs = ([rng.standard_normal((rows, 300), np.float32)] for rows in (1, 20))
    assert ops_of(check(saved(model, tmp_path), *inputs, target=open_context(), strict=True)) == ["quantised_fc"]


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.usefixtures("small_convolutions")
def test_an_int8_convolution_is_within_one_step_of_onnx_runtime_s(open_context, precision, tmp_path, rng):
    graph = """(uint8[1,64,h,w] x) => (uint8 y) <float xs = {0.02}, float ys = {0.05}, uint8 z = {120}> {
        y = QLinearConv<pads=[1,1,1,1]>(x, xs, z, w, ws, wz, ys, z, b) }"""
    weight, zero_points = rng.integers(0, 256, (128, 64, 3, 3), np.uint8), rng.integers(120, 136, 128, np.uint8)
    scales, bias = np.float32(rng.uniform(3e-4, 7e-4, 128)), rng.integers(-9999, 9999, 128, np.int32)
    path = saved(parsed(graph, w=weight, ws=scales, wz=zero_points, b=bias), tmp_path)
    feed = {"x": rng.integers(0, 256, (1, 64, 5, 6), np.uint8)}
    predictor = lite.load(path, target=open_context(precision), strict=True)
    [ours], [theirs] = predictor.run(feed), reference_session(path).run(None, feed)
    assert any("8-bit weights" in placed.precision for placed in predictor.placement)
    assert abs(ours.astype(int) - theirs).max() <= 1 and (ours == theirs).mean() > 0.98 and theirs.std() > 10


def test_queries_keys_and_values_of_a_float16_model_are_one_product_without_casts(open_context, rng):
    layers = [Layer("4 bits", 256, 256, rng, np.float16) for _ in "qkv"]

    def network(b, x):
        products = (b.cast(layer(b, b.cast(x, np.float32)), np.float16) for layer in layers)
        heads = (b.transpose(b.reshape(y, (1, 9, 4, 64)), (0, 2, 1, 3)) for y in products)
        return b.apply(ops.AttentionParam(0.125), *heads)

    model, x = model_of(network, x=lite.TensorType(np.float16, (9, 256))), np.float16(rng.standard_normal((9, 256)))
    predictor = lite.Predictor(model, target=open_context("float16"), strict=True)
    assert ops_of(predictor) == ["quantised_fc", "strided_attention"]
    assert_near(*predictor.run(x), *lite.Predictor(model, target="host").run(x), "float16")


@pytest.mark.parametrize("form", FORMS)
def test_gathered_rows_are_widened_exactly(open_context, form, rng):
    layer, index = Layer(form, 101, 9, rng), np.array([[8, 0], [3, 3]])

    def network(b, index):
        rows = (b.gather(b.constant(x), index) if x.ndim else b.constant(x) for x in layer.operands)
        return b.apply(ops.DequantiseBlocksParam(layer.param.format, 101), *rows)

    model = model_of(network, index=lite.TensorType(np.int64, ("n", 2)))
    [y] = lite.Predictor(model, target=open_context(), strict=True).run(index)
    assert_allclose(y, layer.real.T[index], rtol=2e-7)


@pytest.mark.parametrize("zero_point", [np.int8(0), np.uint8(131)])
def test_quantising_and_dequantising_in_one_chain_gives_numpy_s_bits(open_context, zero_point):
    def network(b, x):
        parameters = b.constant(0.25, np.float32), b.constant(zero_point)
        return b.apply(ops.DequantiseParam(), b.apply(ops.QuantiseParam(), x, *parameters), *parameters)

    x, model = np.float32([*np.arange(-40, 40, 0.125), -0.0, np.inf, -np.inf, np.nan]), model_of(network, x=floats("n"))
    [y], [expected] = (lite.Predictor(model, target=on, strict=True).run(x) for on in (open_context(), "host"))
    assert y[:-1].tobytes() == expected[:-1].tobytes() and np.isfinite(y[-1])


@pytest.mark.parametrize("scale", [0.0123, 3, 1 - 2**-24, 7.7e-7])
def test_values_beside_a_tie_are_quantised_as_by_a_true_division(open_context, scale):
    def network(b, x):
        return b.apply(ops.QuantiseParam(), x, b.constant(scale, np.float32), b.constant(np.int16(0)))

    ties = np.float32((np.arange(-2000, 2000) + 0.5) * scale)
    x = np.float32([*ties, *np.nextafter(ties, np.inf), *np.nextafter(ties, -np.inf), 3e38, -np.inf, 1e-45])
    [y] = lite.Predictor(model_of(network, x=floats("n")), target=open_context(), strict=True).run(x)
    with np.errstate(over="ignore"):
        assert_array_equal(y, np.rint(x / np.float32(scale)).clip(-32768, 32767))


def test_the_range_of_dynamic_quantisation_matches_numpy_call_after_call(open_context, rng):
    param = ops.QuantisationRangeParam()
    model = model_of(lambda b, x: tuple(b.apply_all(param, x)), x=floats("n", 4))
    predictor = lite.Predictor(model, target=open_context(multiprocessors=3), strict=True)
    for rows, shift in ((9000, 0), (1, 5), (3000, -9), (0, 0), (9000, 1)):
        x = rng.standard_normal((rows, 4), np.float32) + shift
        assert_array_equal(predictor.run(x), param.reference(x))
    x[5000] = np.nan
    assert np.isnan(predictor.run(x)[0])


def test_the_gpu_holds_little_more_than_the_packed_weights(rng, monkeypatch):
    layer, context, sizes = Layer("4 bits", 1024, 1024, rng, np.float16), emulator.context(emulator.Planner), []
    allocate = context.device.allocate
    monkeypatch.setattr(context.device, "allocate", lambda nbytes: sizes.append(nbytes) or allocate(nbytes))
    lite.Predictor(model_of(layer, x=floats("rows", 1024)), target=context).run(np.zeros((1, 1024), np.float32))
    assert sum(sizes) < 1.05 * (layer.operands[0].nbytes + 2 * layer.operands[1].size)


@pytest.mark.parametrize(("depth", "columns", "block_size"), [(128, 128, 32), (32, 4096, 32), (1024, 128, 8)])
def test_a_layer_that_the_kernels_refuse_gets_float_weights(depth, columns, block_size):
    weights = np.zeros((columns, depth // 2), np.uint8), np.ones((columns, depth // block_size), "f"), np.uint8(8)
    param = ops.QuantisedFcParam(BlockFormat(4, block_size))
    model = model_of(lambda b, x: b.apply(param, x, *map(b.constant, weights)), x=floats(1, depth))
    assert ops_of(lite.Predictor(model, target=emulator.context(emulator.Planner), strict=True)) == ["fc"]
