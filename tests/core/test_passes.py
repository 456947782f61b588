"""Portable passes change the ops and keep the answer."""

import math

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special

import lite_core as lite
from lite_core import ops
from lite_core.graph import lowering
from tests.graphs import floats, model_of, ops_of


def on_host(function, **inputs):
    return lite.Predictor(model_of(function, **inputs), target="host")


DECOMPOSED = {
    "silu": (lambda b, x: b.mul(b.unary("sigmoid", x), x), lambda x: x * special.expit(x)),
    "hard_swish": (lambda b, x: b.div(b.mul(x, b.clip(b.add(x, 3), 0, 6)), 6), lambda x: x * np.clip(x + 3, 0, 6) / 6),
    "gelu": (
        lambda b, x: b.mul(b.mul(x, 0.5), b.add(b.unary("erf", b.div(x, math.sqrt(2))), 1)),
        lambda x: x * special.ndtr(x),
    ),
}


@pytest.mark.parametrize("op", DECOMPOSED)
def test_an_activation_that_is_decomposed_becomes_one_op(op):
    decomposed, meaning = DECOMPOSED[op]
    predictor, x = on_host(decomposed, x=floats("n")), np.linspace(-7, 7, 99, dtype=np.float32)
    assert ops_of(predictor) == [op]
    assert_allclose(predictor.run(x)[0], meaning(x), atol=2e-6)


def test_a_gate_with_other_constants_is_not_taken_for_hard_swish():
    predictor = on_host(lambda b, x: b.mul(x, b.clip(b.add(b.mul(x, 0.2), 0.5), 0, 1)), x=floats("n"))
    assert_allclose(predictor.run(np.float32([1, -2]))[0], [0.7, -0.2], rtol=1e-6)


@pytest.mark.parametrize(("pad", "expected"), [(0, []), (1, ["elementwise_mul", "elementwise_add"])])
def test_a_shift_folds_into_the_next_convolution_only_without_padding(pad, expected, rng):
    weight, x = rng.normal(size=(3, 3)).astype(np.float32), rng.normal(size=(6, 7)).astype(np.float32)

    def network(b, x):
        y = b.unary("relu", lowering.conv(b, x, b.constant(weight[None, None])))
        y = b.add(b.mul(y, 2), 5)
        y = lowering.conv(b, y, b.constant(weight[None, None]), pads_before=(pad, pad), pads_after=(pad, pad))
        return b.sub(b.div(y, 4), 1)

    predictor = on_host(network, x=floats(1, 1, "h", "w"))
    assert ops_of(predictor) == ["conv2d", "relu", *expected, "conv2d"]
    hidden = np.maximum(signal.correlate2d(x, weight, "valid"), 0)
    answer = signal.correlate2d(2 * hidden + 5, weight, "same" if pad else "valid") / 4 - 1
    assert_allclose(predictor.run(x[None, None])[0][0, 0], answer, atol=1e-5)


def test_a_layer_whose_result_is_also_an_output_keeps_its_weights():
    def network(b, x):
        y = b.matmul(x, b.constant(np.float32([[2]])))
        return y, b.mul(y, 10)

    assert [y.item() for y in on_host(network, x=floats(1, 1)).run(np.float32([[3]]))] == [6, 60]


def test_the_models_own_names_survive_fusion(backend):
    def network(b, x):
        with b.source("Gemm", "dense"):
            y = b.matmul(x, b.constant(np.eye(4, dtype=np.float32)))
        with b.source("Relu", "activation"):
            return b.unary("relu", y)

    [placed] = lite.Predictor(model_of(network, x=floats("n", 4)), target=backend).placement
    assert [origin.name for origin in placed.origins] == ["dense", "activation"]


def test_a_fused_residual_still_broadcasts_either_way(backend, rng):
    weight = rng.normal(size=(4, 4)).astype(np.float32)
    model = model_of(lambda b, x, y: b.add(b.matmul(x, b.constant(weight)), y), x=floats("n", 4), y=floats("m", 4))
    predictor = lite.Predictor(model, target=backend, strict=True)
    for n, m in [(3, 3), (1, 5), (5, 1), (2, 2)]:
        x, y = rng.normal(size=(n, 4)).astype(np.float32), rng.normal(size=(m, 4)).astype(np.float32)
        assert_allclose(predictor.run(x, y)[0], x @ weight + y, atol=1e-5)


def test_a_layers_name_does_not_spread_to_the_ops_after_it(backend):
    def network(b, x):
        with b.source("Conv", "first"):
            y = lowering.conv(b, x, b.constant(np.ones((8, 8, 1, 1), np.float32)))
        with b.source("Softmax", "second"):
            return b.apply(ops.SoftmaxParam(1), y)

    placement = lite.Predictor(model_of(network, x=floats("n", 8, "h", "w")), target=backend).placement
    assert [origin.name for placed in placement if placed.op == "softmax" for origin in placed.origins] == ["second"]


@attrs.frozen
class ThirdPartyBase(lite.Param):
    """Its generated equality knows nothing of a subclass's fields."""


@pytest.mark.parametrize("amounts", [(1, 2), (np.ones(2, "f"), np.full(2, 2, "f"))], ids=["numbers", "arrays"])
@pytest.mark.parametrize("base", [lite.Param, ThirdPartyBase])
@pytest.mark.parametrize(("class_eq", "field_eq"), [(True, True), (True, False), (False, True)])
def test_third_party_params_that_differ_are_not_merged_whatever_their_equality(amounts, base, class_eq, field_eq):
    @attrs.frozen(eq=class_eq)
    class ShiftParam(base):
        ops = ("shift",)
        amount: object = attrs.field(eq=field_eq)

        def infer(self, x):
            return x

        def reference(self, x):
            return x + self.amount

    model = model_of(lambda b, x: tuple(b.apply(ShiftParam(amount), x) for amount in amounts), x=floats(2))
    assert [y.tolist() for y in lite.Predictor(model).run(np.zeros(2, "f"))] == [[1, 1], [2, 2]]
