"""RNN, GRU and LSTM with every activation, a clip and coupled gates. ONNX Runtime is the judge."""

import numpy as np
import onnx
import pytest

import lite_core as lite
from tests.conftest import usable
from tests.onnx.graphs import check, parsed, reference_session, saved
from tests.onnx.nodes import Weight, check_node, floats, node_model
from tests.onnx.quantised_lstms import CASES, quantised_lstm

GATES, FUNCTIONS = {"RNN": 1, "GRU": 3, "LSTM": 4}, {"RNN": 1, "GRU": 2, "LSTM": 3}
ACTIVATIONS = [
    "Relu",
    "Affine",
    "LeakyRelu",
    "ThresholdedRelu",
    "ScaledTanh",
    "HardSigmoid",
    "Elu",
    "Softsign",
    "Softplus",
]


def operands(rng, kind, directions, lengths):
    width = GATES[kind] * 5
    weights = (Weight(floats(rng, directions, *shape) / 3) for shape in ((width, 2), (width, 5), (2 * width,)))
    memory = [floats(rng, directions, 3, 5), Weight(floats(rng, directions, 15) / 2)] * (kind == "LSTM")
    return [floats(rng, 4, 3, 2), *weights, lengths and np.int32(lengths), floats(rng, directions, 3, 5), *memory]


def check_layer(folder, rng, kind, direction, lengths=None, **settings):
    inputs = operands(rng, kind, 1 + (direction == "bidirectional"), lengths)
    check_node(folder, kind, inputs, 2 + (kind == "LSTM"), hidden_size=5, direction=direction, **settings)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("kind", GATES)
def test_an_activation_with_its_default_settings(tmp_path, rng, kind, name):
    check_layer(
        tmp_path,
        rng,
        kind,
        "reverse",
        activations=[name] if kind == "RNN" else ["Sigmoid", name, name][: FUNCTIONS[kind]],
        target="host",
    )


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {}), ("LSTM", {"input_forget": 1})],
)
def test_settings_go_in_turn_to_the_activations_that_take_them(tmp_path, rng, kind, settings):
    names = ["HardSigmoid", "LeakyRelu", "Tanh", "Elu", "ScaledTanh", "Affine"][: 2 * FUNCTIONS[kind]]
    given = {"activation_alpha": [0.3, 0.6, 0.4, 0.7, 0.9], "activation_beta": [0.4, 0.8, 0.1], "clip": 0.9}
    check_layer(tmp_path, rng, kind, "bidirectional", [4, 0, 2], activations=names, **given, **settings)


@pytest.mark.parametrize("kind", GATES)
def test_an_empty_sequence_ends_with_zeros(tmp_path, rng, kind):
    check_layer(tmp_path, rng, kind, "forward", [4, 0, 2])


def test_keras_activations_on_open_axes(tmp_path, rng, target):
    graph = """(float[t,n,2] x, int32[n] lengths) => (float y, float h) {
        y, h = LSTM<hidden_size=5, direction="reverse", activations=["HardSigmoid", "Relu", "Relu"]>
            (x, w, r, "", lengths)
    }"""
    path = saved(parsed(graph, w=floats(rng, 1, 20, 2), r=floats(rng, 1, 20, 5) / 3), tmp_path)
    calls = ([floats(rng, max(n), len(n), 2), np.int32(n)] for n in ([3, 5], [1]))
    predictor = check(path, *calls, target=target, strict=True)
    with pytest.raises(lite.InputError, match="a sequence is longer than the input"):
        predictor.run(floats(rng, 2, 1, 2), np.int32([3]))


def test_a_clipped_layer_with_the_batch_first(tmp_path, rng):
    x, w, r, bias, lengths, h = operands(rng, "GRU", 2, [4, 1, 2])
    settings = {"hidden_size": 5, "direction": "bidirectional", "clip": 0.5}
    model, feed = node_model("GRU", [x, w, r, bias, lengths, h], 2, **settings)
    y, last = reference_session(saved(model, tmp_path)).run(None, feed)
    model, feed = node_model("GRU", [x.swapaxes(0, 1), w, r, bias, lengths, h.swapaxes(0, 1)], 2, layout=1, **settings)
    for ours, theirs in zip(
        lite.load(saved(model, tmp_path)).run(feed), (y.transpose(2, 0, 1, 3), last.swapaxes(0, 1))
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.parametrize(("lengths", "scales"), [(None, (2,)), ([3, 1, 2], (2, 20))])
def test_a_quantised_lstm_quantises_its_input_and_states(tmp_path, rng, lengths, scales):
    x, _, _, bias, lengths, h, memory, _ = operands(rng, "LSTM", 2, lengths)
    w, r = (Weight(rng.integers(-64, 64, (2, rows, 20), np.int8)) for rows in (2, 5))
    parameters = [
        Weight(each) for _ in "wr" for each in (rng.uniform(0.005, 0.01, scales).astype("f"), np.zeros(scales, "i1"))
    ]
    inputs = [x, w, r, bias, lengths, h, memory, None, *parameters]
    check_node(tmp_path, "ms.DynamicQuantizeLSTM", inputs, 3, hidden_size=5, direction="bidirectional")


@pytest.mark.parametrize("case", CASES)
def test_a_quantised_lstm_on_each_target(tmp_path, rng, target, case):
    model, feed = quantised_lstm(rng, **CASES[case])
    check(saved(model, tmp_path), feed, target=target, strict=True)


def test_a_quantised_lstm_with_other_activations(tmp_path, rng):
    model, feed = quantised_lstm(rng, lengths=[3, 1, 2], activations=["HardSigmoid", "Softsign", "Relu"] * 2)
    check(saved(model, tmp_path), feed, strict=True)


def test_a_quantised_lstm_whose_weights_are_inputs(tmp_path, rng):
    model, feed = quantised_lstm(rng, **CASES["ragged"])
    for weight in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
        feed[weight.name] = onnx.numpy_helper.to_array(weight)
    model.graph.ClearField("initializer")
    check(saved(model, tmp_path), feed, strict=True)


@pytest.mark.gpu
def test_a_quantised_lstms_integer_sums_fit_float16(tmp_path, rng):
    model, feed = quantised_lstm(rng, units=256, dtype=np.uint8)
    predictor = lite.load(path := saved(model, tmp_path), target=usable("cuda"), precision="float16", strict=True)
    for ours, theirs in zip(predictor.run(feed), reference_session(path).run(None, feed), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.03, strict=True)
