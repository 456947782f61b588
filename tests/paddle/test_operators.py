"""Each operator gives what Paddle gave, in every format."""

import pytest

import lite_core as lite
from lite_paddle.converters import CONVERTERS
from lite_paddle.reader import read_model
from tests.conftest import usable
from tests.paddle.archives import archived_cases, calls, program_and_weights


def check(name, target):
    predictor = lite.Predictor(read_model(*program_and_weights(name), converters=CONVERTERS), target=target)
    for call in calls(name):
        call.check(predictor)


@pytest.mark.parametrize("name", archived_cases())
@pytest.mark.parametrize("where", ["host", "cpu"])
def test_operator_matches_paddle(name, where):
    check(name, where)


# Compiling kernels for every case takes minutes, so OpenCL gets those whose lowerings differ most from the corpus's.
ON_OPENCL = ["fluid/gru", "fluid/sequence_pool", "pir/deformable_conv", "pir/list_appended_in_a_loop", "pir/slicing"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_OPENCL)
def test_operator_matches_paddle_on_opencl(name):
    check(name, "opencl")


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in archived_cases() if not name.startswith("legacy/")])
def test_operator_matches_paddle_on_cuda(name):
    check(name, usable("cuda"))
