"""Each weight is held once, and comes back whole when a call needs another variant of the model."""

import numpy as np
import onnx
import pytest

import lite_core as lite
import lite_onnx
from lite_core import Place, hookimpl
from lite_core.backend import packed_weight
from tests.graphs import variants_of
from tests.memory import traced
from tests.onnx.graphs import assert_matches, check, parsed, reference_session, saved

WIDTH, LAYERS = 512, 8


def normal(rng, *shape):
    return (rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def perceptron(rng, inputs="float[n,512] h0", layer="m{i} = MatMul(h{i}, w{i})", shape=(WIDTH, WIDTH)):
    steps = " ".join(f"{layer.format(i=i)}  h{i + 1} = Tanh(m{i})" for i in range(LAYERS))
    weights = {f"w{i}": normal(rng, *shape) for i in range(LAYERS)}
    return parsed(f"({inputs}) => (float h{LAYERS}) {{ {steps} }}", **weights)


def in_constant_nodes(rng):
    model = perceptron(rng)
    for tensor in model.graph.initializer:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
    model.graph.ClearField("initializer")
    return model


def as_float_data(rng):
    model = perceptron(rng)
    for tensor in model.graph.initializer:
        tensor.float_data.extend(onnx.numpy_helper.to_array(tensor).ravel())
        tensor.ClearField("raw_data")
    return model


def with_batch_norms(rng):
    layer = "c{i} = Conv(h{i}, w{i})  m{i} = BatchNormalization(c{i}, ones, ones, ones, ones)"
    model = perceptron(rng, "float[n,512,1,1] h0", layer, (WIDTH, WIDTH, 1, 1))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(WIDTH, 0.7, np.float32), "ones"))
    return model


MODELS = {
    "products": perceptron,
    "transposed": lambda rng: perceptron(rng, layer="m{i} = Gemm<transB=1>(h{i}, w{i})"),
    "convolutions": lambda rng: perceptron(rng, "float[n,512,1,1] h0", "m{i} = Conv(h{i}, w{i})", (WIDTH, WIDTH, 1, 1)),
    "elementwise": lambda rng: perceptron(rng, "float[n,512] h0", "m{i} = Add(h{i}, w{i})"),
    "axes of one name": lambda rng: perceptron(rng, "float[n,512] h0, float[n] other"),
    "batch norms": with_batch_norms,
    "constant nodes": in_constant_nodes,
    "float data": as_float_data,
}


@pytest.mark.parametrize("name", MODELS)
def test_a_weight_is_held_once(name, rng, tmp_path):
    path = saved(MODELS[name](rng), tmp_path)
    inputs = [normal(rng, WIDTH, *port.shape[1:]) for port in lite.read_model(path).inputs]
    check(path, inputs)  # which also imports all that a load needs
    with traced() as memory:
        predictor = lite.load(path)
        held, peak = memory()
    assert predictor.inputs
    assert held < 1.15 * path.stat().st_size
    assert peak < 1.5 * path.stat().st_size


@pytest.mark.parametrize("inputs", ["float[n,512] h0", "float[n,512] h0, float scalar"])
def test_a_session_from_bytes_holds_a_weight_once_too(inputs, rng):
    content = perceptron(rng, inputs).SerializeToString()
    lite_onnx.InferenceSession(content)
    with traced() as memory:
        session = lite_onnx.InferenceSession(content)
        held, peak = memory()
    assert session.get_inputs()
    assert held < 1.15 * len(content)
    assert peak < 1.5 * len(content)


def test_a_device_leaves_no_weight_on_the_host(rng, tmp_path, backend):
    path = saved(MODELS["axes of one name"](rng), tmp_path)
    inputs = normal(rng, 1, WIDTH), normal(rng, 1)
    check(path, inputs, target=backend)
    with traced() as memory:
        predictor = lite.load(path, target=backend)
        predictor.run(*inputs)
        held, _ = memory()
    assert held < (predictor.context.device.in_host_memory + 0.15) * path.stat().st_size


EVERY_LAYOUT = """(float[n,3,8,8] x, int64[n] ids) => (float y, float z, float r) {
    a = Conv<pads=[1,1,1,1]>(x, first)  b = Relu(a)  c = Conv<pads=[1,1,1,1]>(b, dense)  d = Relu(c)
    e = Conv<group=36, pads=[2,2,2,2]>(d, depthwise)  f = Relu(e)  g = Conv<group=6>(f, grouped)  h = Relu(g)
    i = Conv(h, narrow)  j = Relu(i)  k = ConvTranspose<strides=[2,2]>(j, spread)  flat = Flatten(k)
    p = Gemm<transB=1>(flat, transposed)  q = Tanh(p)  y = MatMul(q, table)
    rows = Gather(table, ids)  z = Tanh(rows)  steps = Unsqueeze(q, zero)  r = LSTM<hidden_size=20>(steps, w, u) }"""


def test_another_variant_gets_every_packed_weight_back(rng, tmp_path, target):
    shapes = {"first": (20, 3, 3, 3), "dense": (36, 20, 3, 3), "depthwise": (36, 1, 5, 5), "grouped": (18, 6, 3, 3)}
    shapes |= {"narrow": (6, 18, 3, 3), "spread": (6, 5, 3, 3), "transposed": (37, 405), "table": (37, 29)}
    weights = {name: normal(rng, *shape) / 3 for name, shape in (shapes | {"w": (1, 80, 37), "u": (1, 80, 20)}).items()}
    path = saved(parsed(EVERY_LAYOUT, zero=[0], **weights), tmp_path)
    predictor, session = check(path, [normal(rng, 2, 3, 8, 8), np.arange(2)], target=target), reference_session(path)
    path.unlink()
    assert_matches(predictor, session, [normal(rng, 2, 3, 8, 8), np.arange(5)])
    assert variants_of(predictor) == 2


def test_variants_share_their_weights_folded_ones_too(rng, tmp_path, backend, monkeypatch):
    graph = """(float[n,64,4,4] x) => (float y) { c = Conv(x, k)  half = Mul(c, scale)  f = Flatten(half)
        q = Squeeze(f)  p = MatMul(q, w)  y = Add(p, bias) }"""
    weights = {"k": normal(rng, 128, 64, 3, 3), "w": normal(rng, 512, 512), "bias": normal(rng, 512)}
    path, x = saved(parsed(graph, scale=np.float32(0.5), **weights), tmp_path), normal(rng, 1, 64, 4, 4)
    check(path, [x], target=backend)
    predictor, uploads = check(path, [normal(rng, 2, 64, 4, 4)], target=backend), [0]
    upload = predictor.context.device.upload
    monkeypatch.setattr(predictor.context.device, "upload", lambda array: uploads.append(array.nbytes) or upload(array))
    with traced() as memory:
        predictor.run(x)
        held, _ = memory()
    assert_matches(predictor, reference_session(path), [x])
    assert variants_of(predictor) == 2
    assert max(*uploads, held) < weights["k"].nbytes


def test_a_plugins_kernel_may_read_a_weight_after_it_was_packed(rng, tmp_path):
    w, seen = normal(rng, 33, 17), []

    class Padded(lite.NumpyKernel, op="fc", place=Place("cpu"), priority=10):
        def prepare(self):
            weight = self.node.inputs[1]
            packed_weight(weight, self.device, "padded", lambda array: np.pad(array.T[::-1], 3))
            seen.append(weight.constant)

    class Plugin:
        @hookimpl
        def lite_kernels(self, target):
            return [Padded] if target.name == "cpu" else []

    lite.plugins.register(Plugin(), "padded")
    try:
        check(saved(parsed("(float[n,33] x) => (float y) { y = MatMul(x, w) }", w=w), tmp_path), [normal(rng, 2, 33)])
    finally:
        lite.plugins.unregister("padded")
    np.testing.assert_array_equal(seen, [w], strict=True)
