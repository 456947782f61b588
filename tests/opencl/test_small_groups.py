"""Drivers may allow a kernel fewer items in a work-group than the device has room for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from lite_core import ops
from lite_core.testing import guarded, single_op
from lite_opencl.compiler import Compiler
from tests.graphs import floats, ops_of
from tests.no_data import Network
from tests.onnx.graphs import check


@pytest.fixture
def allow(monkeypatch):
    """Limits the kernels whose names start with `name`."""

    def allow(items, name=""):
        def largest(self, kernel):
            return min(usual(self, kernel), items) if kernel.function_name.startswith(name) else usual(self, kernel)

        monkeypatch.setattr(Compiler, "_largest_group_of", largest)

    usual = Compiler._largest_group_of
    return allow


def test_a_tile_that_cannot_have_its_work_group_gives_way_to_the_direct_kernel(gpu_like, allow, rng):
    allow(64, "tiled_convolution")
    weight = rng.standard_normal((41, 6), np.float32)
    predictor = lite.Predictor(single_op(ops.FcParam(), floats("n", 41), weight), target=gpu_like, strict=True)
    for rows in (3, 70):
        x = rng.standard_normal((rows, 41), np.float32)
        assert_allclose(predictor.run(x)[0], x @ weight, atol=1e-4)


@pytest.mark.parametrize("channels", [44, pytest.param(46, marks=pytest.mark.slow)])
@pytest.mark.parametrize("items", [1, 2, 7])
def test_squeeze_and_excite_in_groups_narrower_than_its_channels(context, allow, rng, tmp_path, items, channels):
    allow(items)
    network = Network(
        (2, channels, 5, 3),
        "t = MaxPool<kernel_shape=[2,2]>(x)  m = GlobalAveragePool(t)  h = Conv(m, v)  a = Relu(h)  e = Conv(a, w)"
        "  g = Sigmoid(e)  y = Mul(t, g)",
        {"v": (5, channels, 1, 1), "w": (channels, 5, 1, 1)},
    )
    with guarded(context):
        predictor = check(network.save(tmp_path, rng), [rng.standard_normal(network.shape, np.float32)], target=context)
    assert {"channel_squeeze", "blend"} <= set(ops_of(predictor))
