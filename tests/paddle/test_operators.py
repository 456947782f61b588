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


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in archived_cases() if not name.startswith("legacy/")])
@pytest.mark.parametrize("backend", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_operator_matches_paddle_on_a_device(name, backend):
    check(name, usable(backend))
