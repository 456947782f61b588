"""`predictor.placement` shows the arithmetic of the kernels that are launched."""

import numpy as np
import pytest

import lite_core as lite
from lite_core import ops
from tests.cuda import emulator, layers
from tests.cuda.test_quantised import Layer
from tests.graphs import floats, model_of


def shown_and_launched(model, precision, *inputs):
    """The last op's precision, and the last kernel."""
    predictor = lite.Predictor(model, target=emulator.context(emulator.Planner, precision=precision), strict=True)
    predictor.run(*inputs)
    return predictor.placement[-1].precision, predictor.context.device.last_run[-1].source.name


@pytest.mark.parametrize(
    ("hidden", "precision", "expected"),
    [
        (16, "tf32", ("float32", "recurrent")),
        (16, "float16", ("float32", "recurrent")),
        (128, "float16", ("float16 or float32", "recurrent")),
        (128, "float32", ("float32", "recurrent")),
        (200, "tf32", ("tf32", "wide_recurrent")),
    ],
)
def test_of_a_recurrence(hidden, precision, expected, rng):
    model = layers.recurrence("lstm", hidden)
    assert shown_and_launched(model, precision, *layers.sequences(model, [2], rng)) == expected


@pytest.mark.parametrize(
    ("weights", "rows", "precision", "expected"),
    [
        (None, 8, "tf32", ("float32", "gemv")),
        (None, 9, "tf32", ("tf32", "gemm")),
        (None, "rows", "tf32", ("tf32 or float32", "gemv")),
        (None, "rows", "float16", ("float16", "gemv")),
        ("4 bits", 4, "tf32", ("float32 with 4-bit weights", "quantised_gemv")),
        ("4 bits", 5, "tf32", ("tf32 with 4-bit weights", "quantised_gemm")),
        ("4 bits", 1, "float16", ("float16 with 4-bit weights", "quantised_gemv")),
        ("a codebook", 1, "float16", ("float32 on float16 tensors with 4-bit weights", "quantised_gemv")),
    ],
)
def test_of_a_product(weights, rows, precision, expected, rng):
    layer = Layer(weights, 256, 256, rng) if weights else lambda b, x: layers.Weights(b).dense(x, 256)
    model = model_of(lambda b, x: layer(b, b.unary("relu", x)), x=floats(rows, 256))
    assert shown_and_launched(model, precision, np.zeros((1 if rows == "rows" else rows, 256), np.float32)) == expected


@pytest.mark.parametrize(
    ("queries", "expected"),
    [(2, ("float32", "split_attention")), (17, ("tf32", "attention")), ("n", ("tf32 or float32", "split_attention"))],
)
def test_of_attention(queries, expected):
    def network(b, q, k):
        return b.apply(ops.AttentionParam(1.0), q, k, k)

    model = model_of(network, q=floats(1, 2, queries, 32), k=floats(1, 2, 40, 32))
    inputs = (np.zeros((1, 2, 1 if count == "n" else count, 32), np.float32) for count in (queries, 40))
    assert shown_and_launched(model, "tf32", *inputs) == expected


def test_a_depthwise_convolution_multiplies_in_float32():
    def network(b, x):
        y = b.apply(ops.ConvParam(groups=16), layers.Weights(b).conv(x, 16, 1), b.constant(np.ones((16, 1, 3, 3), "f")))
        return layers.Weights(b).conv(b.unary("relu", y), 8, 1)

    context = emulator.context(emulator.Planner, precision="float16")
    placement = lite.Predictor(model_of(network, x=floats(1, 8, 9, 9)), target=context).placement
    assert [each.precision for each in placement if each.kernel == "DepthwiseConv"] == ["float32 on float16 tensors"]


@pytest.mark.parametrize(
    ("left", "reader", "expected"),
    [
        ("layer", "tanh", "float16"),
        ("softmax", "tanh", "float16"),
        ("input", "tanh", "float32"),  # which may hold positions
        ("exponential", "tanh", "float32"),
        ("layer", "floor", "float32"),
    ],
)
def test_of_a_product_of_two_activations(left, reader, expected):
    def network(b, x):
        w = layers.Weights(b)
        y = w.dense(x, 40)
        forms = {"layer": y, "softmax": b.apply(ops.SoftmaxParam(), y), "input": x, "exponential": b.unary("exp", y)}
        return b.unary(reader, b.matmul(forms[left], b.unary("relu", w.dense(x, 40)), transpose_y=True))

    context = emulator.context(emulator.Planner, precision="float16")
    predictor = lite.Predictor(model_of(network, x=floats("n", 50, 40)), target=context, strict=True)
    assert predictor.placement[-1].precision == expected
