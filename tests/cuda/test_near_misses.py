"""The GPU passes' patterns, and the same ops with one thing changed. All must give the unoptimised answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from lite_core import ops
from lite_core.ops import ResizeAxis
from lite_core.toolkit.gpu import PlanarConvParam
from tests.cuda import emulator
from tests.cuda.layers import Weights
from tests.graphs import floats, graph_of, model_of

SHAPE = (2, 4, 6, 6)


def upsampled(mode="nearest", rule=(12, 1, 0, 2), **options):
    def network(b, x):
        return b.apply(ops.ResizeParam(mode, [ResizeAxis(*rule)] * 2, **options), Weights(b).conv(x, 8))

    return network


def squeeze_and_excite(units=6, reduction="mean", axes=(2, 3), is_external=False):
    def network(b, x):
        w = Weights(b)
        x = w.conv(x, 8)
        hidden = w.conv(b.reduce(reduction, x, axes, keep_dims=True), units)
        y = b.mul(x, w.conv(hidden, 8, activation="sigmoid"))
        return (y, hidden) if is_external else y

    return network


def concatenated(axis=1):
    def network(b, x):
        w = Weights(b)
        return b.concat([w.doubled(w.conv(x, 8)), w.conv(w.doubled(x), 8, 3)], axis)

    return network


def summed(channels=8):
    def network(b, x):
        w = Weights(b)
        return b.sub(w.doubled(w.conv(x, 8)), w.doubled(w.conv(x, channels, 3)))

    return network


def dense_block(order=(0, 1, 2), axis=1):
    def network(b, x):
        parts = [b.unary(op, x) for op in ("tanh", "abs", "sin")]
        return b.concat(parts[:2], 1), b.concat([parts[i] for i in order], axis)

    return network


def attending(keys_from=lambda b, x: x, keys_are_shared=False, keys_have_bias=True):
    def network(b, x):
        w = Weights(b)
        q, v = w.dense(x, 8), w.dense(x, 16)
        k = w.dense(keys_from(b, x), 8) if keys_have_bias else b.linear(x, w.of(6, 8))
        y = b.apply(ops.AttentionParam(0.3), q, k, v)
        return (y, k) if keys_are_shared else y

    return network


def first_layer(groups=1, copies=1, window=5, stride=2):
    return lambda b, x: Weights(b).conv(b.concat([x] * copies, 1), 8, window, stride, groups)


def count(op):
    return lambda nodes: sum(node.op == op for node in nodes)


def most_parts(nodes):
    return max(len(node.inputs) for node in nodes if node.op == "concat")


def planar(nodes):
    return sum(isinstance(getattr(node.param, "layer", node.param), PlanarConvParam) for node in nodes)


# name: the network, something to count among the nodes that the passes leave, and its count
CASES = {
    "upsampling": (upsampled(), count("resize"), 0),
    "linear upsampling": (upsampled("linear"), count("resize"), 1),
    "shifted upsampling": (upsampled(rule=(12, 1, 1, 2)), count("resize"), 1),
    "cropped upsampling": (upsampled(rule=(11, 1, 0, 2)), count("resize"), 1),
    "upsampling by a half": (upsampled(rule=(9, 2, 0, 3)), count("resize"), 1),
    "upsampling by a rounded ratio": (upsampled(rule=(18, 1, 0, 3), rounded_ratio=True), count("resize"), 1),
    "channel scale": (squeeze_and_excite(), count("channel_squeeze"), 1),
    "channel scale with many units": (squeeze_and_excite(units=257), count("channel_squeeze"), 0),
    "channel scale of a maximum": (squeeze_and_excite(reduction="max"), count("channel_squeeze"), 0),
    "channel scale of rows": (squeeze_and_excite(axes=(3,)), count("channel_squeeze"), 0),
    "channel scale whose units are an output": (squeeze_and_excite(is_external=True), count("channel_squeeze"), 0),
    "concat of channels": (concatenated(), count("concat"), 0),
    "concat of rows": (concatenated(axis=2), count("concat"), 1),
    "difference of upsampled images": (summed(), count("blend"), 1),
    "difference that broadcasts channels": (summed(channels=1), count("blend"), 2),
    "dense block": (dense_block(), most_parts, 2),
    "dense block in another order": (dense_block(order=(1, 0, 2)), most_parts, 3),
    "dense block on another axis": (dense_block(axis=2), most_parts, 3),
    "siblings": (attending(), count("fc"), 1),
    "sibling without a bias": (attending(keys_have_bias=False), count("fc"), 1),
    "sibling of another input": (attending(keys_from=lambda b, x: b.unary("tanh", x)), count("fc"), 2),
    "sibling that is an output": (attending(keys_are_shared=True), count("fc"), 2),
    "planes": (first_layer(), planar, 1),
    "planes at an odd stride": (first_layer(stride=3), planar, 1),
    "planes in groups": (first_layer(groups=2), planar, 0),
    "too many planes": (first_layer(copies=2), planar, 0),
}


def evaluated(graph, x):
    """By each node's NumPy meaning."""
    known = {graph.inputs[0]: x}
    for node in graph.nodes:
        operands = [value.constant if value.is_constant else known[value] for value in node.inputs]
        with np.errstate(invalid="ignore"):
            known[node.output] = np.asarray(node.param.reference(*operands), node.output.dtype)
    return [known[value] for value in graph.outputs]


def assert_unoptimised_answers(run, network, rng):
    model = model_of(network, x=floats(*SHAPE))
    x = rng.standard_normal(SHAPE, np.float32)
    x[0, 1, 2, 3] = np.nan
    for actual, expected in zip(run(x), evaluated(model.graph, x), strict=True):
        assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_the_passes_match_only_their_patterns_and_keep_the_answer(name, rng):
    network, measure, expected = CASES[name]
    predictor = lite.Predictor(model_of(network, x=floats(*SHAPE)), target=emulator.context(emulator.Planner))
    graph = graph_of(predictor)
    assert measure(graph.nodes) == expected
    assert_unoptimised_answers(lambda x: evaluated(graph, x), network, rng)


@pytest.mark.parametrize("name", CASES)
def test_the_kernels_keep_the_answer(open_context, name, rng):
    network = CASES[name][0]
    predictor = lite.Predictor(model_of(network, x=floats(*SHAPE)), target=open_context(), strict=True)
    assert_unoptimised_answers(predictor.run, network, rng)
