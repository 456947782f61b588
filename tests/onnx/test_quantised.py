"""Models that ONNX Runtime's own tools quantise and optimise."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

import lite_core as lite
from tests.onnx.graphs import check, parsed, portable_ops, reference_session, saved

NETWORK = """(float[n,3,h,w] x) => (float y) {
    a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)
    c = Conv<pads=[1,1,1,1], group=8>(r, w2)  s = Sigmoid(c)  m = Mul(c, s)  t = Add(m, r)
    l = LeakyRelu(t)  j = Concat<axis=1>(l, r)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(j)
    q = AveragePool<kernel_shape=[3,3]>(p)  g = GlobalAveragePool(q)  f = Flatten(g)
    u = MatMul(f, w3)  y = Gemm<transB=1>(u, w4, b4)
}"""


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


@pytest.fixture
def network(tmp_path, rng):
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (16, 12), "w4": (40, 12), "b4": (40,)}
    model = parsed(NETWORK, opset=17, **{name: floats(rng, *shape) / 3 for name, shape in shapes.items()})
    return saved(onnx.shape_inference.infer_shapes(model), tmp_path, "float.onnx")


class Samples(quantization.CalibrationDataReader):
    def __init__(self, rng):
        self.remaining = iter([{"x": floats(rng, 2, 3, 8, 8)} for _ in range(4)])

    def get_next(self):
        return next(self.remaining, None)


def assert_nearer_to_onnx_runtime_than_to_floats(path, network, target, rng):
    """A tie may round either way, so a few outputs may be one scale apart. Skipping the rounding would show."""
    predictor, sessions = lite.load(path, target=target, strict=True), [reference_session(p) for p in (path, network)]
    for shape in [(4, 3, 8, 8), (2, 3, 11, 6)]:
        feed = {"x": floats(rng, *shape)}
        [ours], [theirs], [exact] = predictor.run(feed), *(session.run(None, feed) for session in sessions)
        assert np.abs(ours - theirs).mean() < 0.1 * np.abs(exact - theirs).mean()


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(("format", "activations"), [("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")])
def test_static_quantisation(network, tmp_path, rng, format, activations, per_channel):
    quantization.quantize_static(
        network,
        tmp_path / "quantised.onnx",
        Samples(rng),
        quantization.QuantFormat[format],
        per_channel=per_channel,
        reduce_range=True,  # or ONNX Runtime's own sums overflow on processors without VNNI
        activation_type=quantization.QuantType[activations],
    )
    assert_nearer_to_onnx_runtime_than_to_floats(tmp_path / "quantised.onnx", network, "cpu", rng)


LAYERS = {
    "convolution": ("a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)  y = Relu(a)", (20, 3, 3, 3)),
    "depthwise": ("y = Conv<pads=[2,2,2,2], group=3>(x, w)", (3, 1, 5, 5)),
    "residual": ("a = Conv(x, w)  y = Add(a, x)", (3, 3, 1, 1)),
    "product": ("y = MatMul(x, w)", (8, 50)),
    "pool": ("a = Conv(x, w)  y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)", (5, 3, 1, 1)),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("format", "dtype"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_a_layer_on_cpu_is_within_one_step_of_onnx_runtime(tmp_path, rng, layer, format, dtype):
    body, shape = LAYERS[layer]
    model = parsed(f"(float[n,3,8,8] x) => (float[a,b,c,d] y) {{ {body} }}", opset=17, w=floats(rng, *shape) / 4)
    path, kind = tmp_path / "quantised.onnx", quantization.QuantType[dtype]
    options = {"activation_type": kind, "weight_type": kind, "per_channel": True, "reduce_range": True}
    quantization.quantize_static(
        saved(model, tmp_path), path, Samples(rng), quantization.QuantFormat[format], **options
    )
    predictor, feed = lite.load(path, target="cpu", strict=True), {"x": floats(rng, 9, 3, 8, 8)}
    [ours], [theirs] = predictor.run(feed), reference_session(path).run(None, feed)
    assert np.abs(ours - theirs).max() <= 1.01 * np.diff(np.unique(theirs)).min()
    assert (ours != theirs).mean() < (0.2 if layer == "pool" else 0.01)  # many averages of bytes are exact ties


def test_dynamic_quantisation(network, tmp_path, rng, target):
    quantization.quantize_dynamic(network, tmp_path / "quantised.onnx", weight_type=quantization.QuantType.QUInt8)
    assert_nearer_to_onnx_runtime_than_to_floats(tmp_path / "quantised.onnx", network, target, rng)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.QLinearSoftmax<opset=13, axis=1>(x, scale, zero, fine, none)",
        "y = com.microsoft.QLinearSoftmax<opset=11, axis=1>(x, scale, zero, fine, none)",
        "c = Greater(x, zero) y = com.microsoft.QLinearWhere(c, x, scale, zero, x, fine, none, scale, none)",
    ],
)
def test_softmax_and_where_on_quantised_values_are_off_by_at_most_one(tmp_path, rng, body):
    numbers = {"scale": np.float32(0.05), "fine": np.float32(1 / 256), "zero": np.uint8(120), "none": np.uint8(0)}
    path = saved(parsed(f"(uint8[n,3,4] x) => (uint8 y) {{ {body} }}", domains=["com.microsoft"], **numbers), tmp_path)
    feed = {"x": rng.integers(80, 160, (5, 3, 4), np.uint8)}
    [ours], [theirs] = lite.load(path, strict=True).run(feed), reference_session(path).run(None, feed)
    assert ours.dtype == np.uint8 and theirs.std() > 5 and np.abs(ours.astype(int) - theirs).max() <= 1


def test_a_dynamic_range_of_zero(tmp_path):
    model = parsed("(float[n] x) => (uint8 y, float scale, uint8 zero) { y, scale, zero = DynamicQuantizeLinear(x) }")
    check(saved(model, tmp_path), [np.zeros(3, np.float32)], [np.float32([2, 3])], [np.float32([-1, -4])])


def test_integer_sums_are_exact_beyond_float32(tmp_path, rng):
    x, w = (rng.integers(200, 256, shape, np.uint8) for shape in ((2, 3001), (3001, 3)))
    model = parsed("(uint8[n,3001] x) => (int32 y, float f) { y = MatMulInteger(x, w) f = Cast<to=1>(y) }", w=w)
    np.testing.assert_array_equal(lite.load(saved(model, tmp_path)).run(x)[0], x.astype(int) @ w.astype(int))


@pytest.mark.parametrize(("kind", "low"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
def test_four_bit_weights_in_blocks(tmp_path, rng, kind, low):
    body = "d = DequantizeLinear<axis=0, block_size=4>(w, scale, zero) y = MatMul(x, d)"
    model = parsed(f"(float[n,7] x) => (float y) {{ {body} }}", scale=floats(rng, 2, 3))
    for name, shape in (("w", (7, 3)), ("zero", (2, 3))):
        model.graph.initializer.append(
            helper.make_tensor(name, kind, shape, rng.integers(low, low + 16, shape).ravel())
        )
    check(saved(model, tmp_path), [floats(rng, 2, 7)], strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.Gelu(x)",
        "y = com.microsoft.BiasGelu(x, v)",
        "y = com.microsoft.FastGelu(x, v)",
        "y = com.microsoft.QuickGelu(x)",
        "s = Neg(x) e = Exp(s) y = com.microsoft.SkipLayerNormalization<epsilon=0.01>(x, e, v, u, v)",
        "e = Exp(x) y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.01>(x, e, v, u)",
        "y = com.microsoft.FusedMatMul<alpha=0.3, transB=1>(x, x)",
        "y = com.microsoft.MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, packed, scales)",
        "y = com.microsoft.MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, packed, scales, zeros, , bias)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, weight, bias, zero, bias)",
    ],
)
def test_onnx_runtimes_own_operators(tmp_path, rng, body):
    scales = {name: floats(rng, size) for name, size in {"v": 40, "u": 40, "scales": 18, "bias": 6}.items()}
    shapes = {"packed": (6, 3, 8), "zeros": 12, "weight": (40, 6), "zero": 6}
    whole = {name: rng.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
    model = parsed(f"(float[n,t,40] x) => (float y) {{ {body} }}", domains=["com.microsoft"], **scales, **whole)
    check(saved(model, tmp_path), [floats(rng, 2, 3, 40)], [floats(rng, 1, 5, 40)], strict=True)


def test_an_lstm_that_onnx_runtime_quantised(tmp_path, rng):
    shapes = {"w": (2, 32, 6), "r": (2, 32, 8), "bias": (2, 64)}
    source = '(float[t,n,6] x) => (float y) { y = LSTM<hidden_size=8, direction="bidirectional">(x, w, r, bias) }'
    model = parsed(source, opset=17, **{name: floats(rng, *shape) / 2 for name, shape in shapes.items()})
    paths = tmp_path / "quantised.onnx", saved(onnx.shape_inference.infer_shapes(model), tmp_path)
    quantization.quantize_dynamic(paths[1], paths[0], per_channel=True, reduce_range=True)
    assert [node.op_type for node in onnx.load(paths[0]).graph.node] == ["DynamicQuantizeLSTM"]
    check(paths[0], [floats(rng, 7, 3, 6)], [floats(rng, 2, 1, 6)], strict=True)


def test_an_integer_bias_is_added_in_the_layers_floats(tmp_path, rng):
    """The pattern that older versions of `quantize_dynamic` write, in which each call quantises the bias."""
    source = """(float[n,4,5,6] x) => (float y) {
        q, scale, zero = DynamicQuantizeLinear(x)  sums = ConvInteger(q, w, zero, w_zero)
        steps = Div(bias, scale)  whole = Floor(steps)  shift = Cast<to=6>(whole)
        total = Add(sums, shift)  real = Cast<to=1>(total)  y = Mul(real, scale) }"""
    weights = {"w": rng.integers(0, 256, (7, 4, 3, 3), np.uint8), "w_zero": np.uint8(90), "bias": floats(rng, 7, 1, 1)}
    path = saved(parsed(source, **weights), tmp_path)
    check(path, [floats(rng, 2, 4, 5, 6)], strict=True)
    assert not portable_ops(path)["round"]
