"""Tensors that are stored as float16."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import lite_core as lite
from lite_core import ops
from lite_core.testing import guarded
from tests.cuda import layers
from tests.cuda.test_kernels import assert_matches_host, large_then_small
from tests.graphs import floats, graph_of, model_of
from tests.opencl.tuned import with_gpu_kernels

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("opencl")]


@pytest.fixture(params=["own kernels", "a GPU's kernels"])
def half(request):
    context = lite.Context("opencl", precision="float16")
    return context if request.param == "own kernels" else with_gpu_kernels(context)


@pytest.mark.parametrize("network", layers.SIZES)
def test_networks_match_numpy_as_their_inputs_grow_and_shrink(half, network):
    model = layers.model(network)
    assert_matches_host(model, half, layers.inputs(network), 6e-3)
    products = [op for op in lite.Predictor(model, target=half).placement if op.op.endswith(("conv2d", "fc"))]
    assert {op.precision for op in products} == {"float16"}


def test_stored_values_are_rounded_to_nearest_even_on_their_way_through_copies_and_means(half, rng):
    def network(b, x):
        joined = b.concat([b.pad(x, (0, 0), (0, 1), value=3), b.reduce("mean", b.stack([x, x], 0), [0])], 1)
        return b.linear(joined, b.constant(np.eye(15)[::-1], np.float32))

    x = np.float32(rng.standard_normal((9, 7)) * 10.0 ** rng.integers(-7, 4, (9, 7)))
    x[0, :2] = 1 + 2**-11, 1 + 3 * 2**-11
    with guarded(half):
        [y] = lite.Predictor(model_of(network, x=floats("n", 7)), target=half, strict=True).run(x)
    assert_array_equal(y, np.hstack([x, np.full((9, 1), 3), x]).astype(np.float16)[:, ::-1])


def test_attention_over_many_blocks_of_keys_sums_in_float32(half, rng):
    def network(b, *heads):
        y = b.apply(ops.AttentionParam(0.3), *(b.unary("tanh", x) for x in heads))
        return b.linear(y, b.constant(np.eye(8)[::-1], np.float32))

    q, k, v = (rng.standard_normal((1, 2, length, 8), np.float32) for length in (3, 700, 700))
    model = model_of(network, q=floats(*q.shape), k=floats(*k.shape), v=floats(*v.shape))
    with guarded(half):
        [y] = lite.Predictor(model, target=half, strict=True).run(q, k, v)
    assert_allclose(y[..., ::-1], special.softmax(0.3 * np.tanh(q) @ np.tanh(k).mT, -1) @ np.tanh(v), atol=1e-4)


def test_a_float16_model_keeps_its_type_from_end_to_end(half, rng):
    weight, bias, x = (np.float16(rng.standard_normal(shape)) for shape in ((12, 6), 6, (5, 12)))

    def network(b, x):
        y = b.unary("relu", b.apply(ops.FcParam(), x, b.constant(weight), b.constant(bias)))
        return b.apply(ops.SoftmaxParam(), b.apply(ops.LayerNormParam(), y, b.constant(bias), b.constant(bias)))

    model = model_of(network, x=lite.TensorType(np.float16, x.shape))
    predictor = lite.Predictor(model, target=half, strict=True)
    assert {node.output.dtype.name for node in graph_of(predictor).nodes} == {"float16"}
    assert_allclose(*predictor.run(x), *lite.Predictor(model, target="host").run(x), atol=2e-3, strict=True)


def test_an_op_that_overflows_can_be_kept_in_float32():
    model, x = large_then_small(800), np.full((1, 8), 100, np.float32)
    assert not np.isfinite(lite.Predictor(model, target="opencl", precision="float16").run(x)[0]).any()
    context = lite.Context("opencl", precision="float16", keep_float32=["up"])
    assert_allclose(lite.Predictor(model, target=context).run(x)[0], x, rtol=1e-6)
