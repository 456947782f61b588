"""What the portable passes make of quantised models, and the near misses that they must leave alone."""

import functools

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import lite_core as lite
from lite_core import diagnostics
from tests.onnx.graphs import check, parsed, portable_ops, reference_session, saved

ENCODER = """(float[b,n,32] x, float[b,1,1,n] mask) => (float y) {
    heads = Constant<value = int64[4] {0, 0, 4, 8}>()  joined = Constant<value = int64[3] {0, 0, 32}>()
    root = Constant<value = float {0.6}>()
    q0 = MatMul(x, wq)  q1 = Add(q0, bq)  q2 = Reshape(q1, heads)  q3 = Transpose<perm = [0, 2, 1, 3]>(q2)
    k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k2 = Transpose<perm = [0, 2, 3, 1]>(k1)
    v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
    q = Mul(q3, root)  k = Mul(k2, root)  s0 = MatMul(q, k)  s = Add(s0, mask)  p = Softmax<axis = -1>(s)
    a0 = MatMul(p, v)  a1 = Transpose<perm = [0, 2, 1, 3]>(a0)  a = Reshape(a1, joined)
    o0 = MatMul(a, wo)  o1 = Add(o0, x)  o = LayerNormalization(o1, gain)
    u0 = MatMul(o, wq)  u = Gelu(u0)  d = MatMul(u, wk)  y = Add(d, o)
}"""


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def integers(rng, *shape):
    return rng.integers(-127, 128, shape).astype(np.int8)


def encoders(folder, rng, graph=ENCODER):
    """In float32, and with the layers and both products of attention quantised dynamically, as Optimum does."""
    weights = {name: floats(rng, 32, 32) / 5 for name in ("wq", "wk", "wv", "wo")}
    model = parsed(graph, opset=20, bq=floats(rng, 32), gain=floats(rng, 32), **weights)
    path, quantised = saved(onnx.shape_inference.infer_shapes(model), folder, "float.onnx"), folder / "int8.onnx"
    options = {"MatMulConstBOnly": False}
    quantization.quantize_dynamic(path, quantised, per_channel=True, reduce_range=True, extra_options=options)
    return path, quantised


def sentences(rng, batch, length):
    is_padding = np.arange(length) >= rng.integers(1, length + 1, (batch, 1, 1, 1))
    return {"x": floats(rng, batch, length, 32), "mask": is_padding * np.finfo(np.float32).min}


def test_attention_with_two_quantised_products_is_one_op_between_integers(tmp_path, rng):
    ops = portable_ops(encoders(tmp_path, rng)[1])
    assert (ops["quantised_attention"], ops["quantised_fc"]) == (1, 6)
    assert not (ops["matmul"] or ops["softmax"] or ops["elementwise_mul"] or ops["fc"])


def test_a_dynamically_quantised_encoder_follows_changing_sizes(tmp_path, rng, target):
    """A tie may round either way, so a few outputs may be a step apart. Skipping any rounding would show."""
    path, quantised = encoders(tmp_path, rng)
    predictor, exact = lite.load(quantised, target=target, strict=True), reference_session(path)
    reference = lite.load(quantised, target="host")
    for shape in [(3, 17), (1, 1), (2, 70), (3, 17)]:
        feed = sentences(rng, *shape)
        [ours], [theirs], [unquantised] = predictor.run(feed), reference.run(feed), exact.run(None, feed)
        assert np.abs(ours - theirs).mean() < 0.2 * np.abs(unquantised - theirs).mean()


def test_the_reference_of_quantised_attention_is_onnx_runtimes(tmp_path, rng):
    path, quantised = encoders(tmp_path, rng)
    feed = sentences(rng, 3, 17)
    [ours] = lite.load(quantised, target="host").run(feed)
    [theirs], [unquantised] = (reference_session(file).run(None, feed) for file in (quantised, path))
    assert np.abs(ours - theirs).mean() < 0.1 * np.abs(unquantised - theirs).mean()


@pytest.mark.parametrize(("format", "activations"), [("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")])
def test_static_attention_is_fused_and_rounds_as_the_model_does(tmp_path, rng, target, format, activations):
    graph = """(float[b,4,n,8] q, float[b,4,8,n] k, float[b,4,n,8] v, float[b,1,1,n] mask) => (float y) {
        s0 = MatMul(q, k)  s1 = Div(s0, root)  s = Add(s1, mask)  p = Softmax<axis = -1>(s)  y = MatMul(p, v)
    }"""

    def feed(batch, length):
        q, k, v = (floats(rng, batch, 4, length, 8) for _ in range(3))
        return {"q": q, "k": k.mT.copy(), "v": v, "mask": -3 * rng.random((batch, 1, 1, length), np.float32)}

    class Samples(quantization.CalibrationDataReader):
        get_next = functools.partial(next, iter([feed(3, 2), feed(3, 20)]), None)

    path = saved(onnx.shape_inference.infer_shapes(parsed(graph, opset=17, root=np.float32(2.8))), tmp_path)
    options = {"quant_format": quantization.QuantFormat[format], "activation_type": quantization.QuantType[activations]}
    quantization.quantize_static(path, quantised := tmp_path / "int8.onnx", Samples(), **options)
    assert portable_ops(quantised)["quantised_attention"] == 1
    predictor = lite.load(quantised, target=target, strict=True)
    for inputs in (feed(2, 37), feed(5, 3)):
        [ours], [theirs], [exact] = (
            predictor.run(inputs),
            *(reference_session(f).run(None, inputs) for f in (quantised, path)),
        )
        assert np.abs(ours - theirs).mean() < 0.05 * np.abs(exact - theirs).mean()


def test_attention_whose_weights_are_an_output_too_is_left_apart(tmp_path, rng):
    _, quantised = encoders(tmp_path, rng, ENCODER.replace("(float y)", "(float y, float p)"))
    ops = portable_ops(quantised)
    assert (ops["quantised_attention"], ops["softmax"]) == (0, 1)


@pytest.mark.parametrize(
    ("use", "op"),
    [
        ("y = MatMul(x, w)", "quantised_fc"),
        ("y = Gemm<transB = 1>(x, w)", "quantised_fc"),
        ("t = Transpose(w)  y = MatMul(x, t)", "quantised_fc"),
        ("i = ArgMax<axis = 1>(x)  y = Gather(w, i)", None),
        ("c = Unsqueeze(w, last)  i = Unsqueeze(x, last)  y = Conv(i, c)", "quantised_conv2d"),
    ],
)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_dequantised_weights_reach_their_layer_as_integers(tmp_path, rng, target, use, op, axis):
    scales = () if axis is None else (8,)
    weights = {"q": integers(rng, 8, 8), "s": floats(rng, *scales), "z": integers(rng, *scales), "last": np.array([2])}
    graph = f"(float[n,8] x) => (float y) {{ w = DequantizeLinear<axis = {axis or 0}>(q, s, z)  {use} }}"
    path = saved(parsed(graph, **weights), tmp_path)
    check(path, [floats(rng, 3, 8)], target=target, strict=True)
    is_by_output = axis is None or axis == (1 if use == "y = MatMul(x, w)" else 0)
    ops = portable_ops(path)
    assert ops[op] == is_by_output if op else ops["dequantise"] + ops["dequantise_blocks"] == 1


def test_other_ops_read_dequantised_weights_as_constants(tmp_path, rng, target):
    graph = """(float[n,4,3,3] x) => (float y) {
        w = DequantizeLinear(q, s)  flat = Flatten<axis = 0>(w)  total = ReduceSum(flat)
        t = ConvTranspose(x, w)  y = Add(t, total)
    }"""
    path = saved(parsed(graph, q=integers(rng, 4, 2, 3, 3), s=floats(rng, 2)), tmp_path)
    check(path, [floats(rng, 2, 4, 3, 3)], target=target, strict=True)
    assert not portable_ops(path)["dequantise"]


@pytest.mark.parametrize(
    ("scale", "zero_point", "stays"),
    [(0.1, np.uint8(3), 0), (0.2, np.uint8(3), 1), (0.1, np.uint8(4), 1), (0.1, np.int8(3), 1)],
    ids=["the same", "another scale", "another zero point", "another type"],
)
def test_only_a_round_trip_with_the_same_parameters_is_dropped(tmp_path, target, scale, zero_point, stays):
    graph = f"""(uint8[n,16] x) => ({zero_point.dtype} y) {{
        f = DequantizeLinear(x, s, z)  t = Transpose(f)  y = QuantizeLinear(t, s2, z2)
    }}"""
    path = saved(parsed(graph, s=np.float32(0.1), z=np.uint8(3), s2=np.float32(scale), z2=zero_point), tmp_path)
    check(path, [np.arange(256, dtype=np.uint8).reshape(16, 16)], target=target, strict=True)
    assert portable_ops(path)["quantise"] == stays


@pytest.mark.parametrize(("step", "is_folded"), [("Relu", True), ("Floor", False)])
def test_a_factor_joins_a_layers_scales_unless_a_step_function_reads_it(tmp_path, rng, target, step, is_folded):
    graph = f"""(uint8[n,8] x) => (float y) {{
        sums = MatMulInteger(x, w)  f = Cast<to = 1>(sums)  scaled = Div(f, d)  y = {step}(scaled)
    }}"""
    path = saved(parsed(graph, w=integers(rng, 8, 8) // 2, d=np.float32(41)), tmp_path)
    check(path, [rng.integers(0, 7, (50, 8), np.uint8) * 41], target=target, strict=True)
    assert portable_ops(path)["elementwise_div"] != is_folded


def test_a_quantised_layer_counts_its_weights_and_flops(tmp_path, rng):
    graph = "(float[2,8] x) => (float y) { w = DequantizeLinear(q, s)  y = MatMul(x, w) }"
    path = saved(parsed(graph, q=integers(rng, 8, 5), s=floats(rng, 5)), tmp_path)
    found = diagnostics.inspect(lite.load(path))
    assert (found.parameters, found.flops) == (40, 160)
