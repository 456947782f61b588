"""NaN and infinities stay where they belong, in the kernels that only a GPU picks and with weights that hold them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from lite_core import ops
from lite_core.testing import single_op
from tests.graphs import floats
from tests.no_data import NETWORKS, check_no_data


@pytest.mark.slow
@pytest.mark.xdist_group("opencl")
@pytest.mark.parametrize("name", NETWORKS)
def test_no_data_stays_in_place_in_the_kernels_that_a_gpu_picks(gpu_like, name, tmp_path, rng):
    check_no_data(NETWORKS[name], gpu_like, tmp_path, rng)


@pytest.mark.parametrize("channels", [3, pytest.param(4, marks=pytest.mark.slow)])
def test_a_nan_weight_of_a_transposed_convolution_reaches_only_where_its_tap_falls(context, channels):
    x, weight = np.ones((1, channels, 2, 2), np.float32), np.ones((channels, 1, 3, 3), np.float32)
    weight[0, 0, 0, 0] = np.nan
    model = single_op(ops.ConvTransposeParam(), floats(*x.shape), floats(*weight.shape))
    want = channels * np.outer([1.0, 2, 2, 1], [1, 2, 2, 1])
    want[:2, :2] = np.nan
    assert_allclose(lite.Predictor(model, target=context, strict=True).run(x, weight)[0][0, 0], want)


def test_an_infinite_cell_of_an_lstm_without_peepholes_saturates(context):
    x, weight, bias = np.zeros((1, 4), np.float32), np.zeros((1, 4, 1), np.float32), np.zeros((1, 4), np.float32)
    state = np.float32([0, np.inf]).reshape(2, 1, 1, 1)
    model = single_op(ops.RecurrentParam("lstm"), floats(1, 4), weight, bias, state, np.int64([0]), np.int64([1]))
    assert lite.Predictor(model, target=context, strict=True).run(x)[0].item() == pytest.approx(0.5)
