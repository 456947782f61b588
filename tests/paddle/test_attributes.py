"""What Paddle's CPU builds cannot judge: random draws, float16, and programs that no exporter writes."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from lite_paddle.converters import CONVERTERS
from lite_paddle.reader import read_model
from tests.paddle.archives import calls, program_and_weights
from tests.paddle.programs import operator, pir_program, protobuf_program

FLOAT16, FLOAT32 = 4, 5


def predictor_of(program, weights=None, target="host"):
    return lite.Predictor(read_model(program, weights, converters=CONVERTERS), target=target)


def test_a_block_without_a_scalar_condition_runs_unless_an_input_is_empty():
    def filled(value):
        return operator("fill_constant", {}, {"Out": "y"}, shape=[1], value=value)

    branch = operator("conditional_block", {"Cond": "x", "Input": "x"}, {"Out": "y"}, sub_block=1)
    predictor = predictor_of(protobuf_program(filled(1.0), branch, blocks=[[filled(2.0)]]))
    assert [predictor.run(np.zeros((rows, 3), np.float32))[0].item() for rows in (2, 0)] == [2, 1]


@pytest.mark.parametrize(
    ("kind", "attributes", "expected"),
    [
        ("p_norm", {"axis": 1}, lambda x: np.linalg.norm(x, axis=1)),
        ("norm", {"axis": 1}, lambda x: x / np.sqrt((x * x).sum(1, keepdims=True) + 1e-10)),
        ("scale", {"scale": 2e-8}, lambda x: x * 2e-8),
    ],
)
def test_float16_does_not_overflow_inside_an_operator(target, kind, attributes, expected):
    program = protobuf_program(
        operator("cast", {"X": "x"}, {"Out": "half"}, out_dtype=FLOAT16),
        operator(kind, {"X": "half"}, {"Out": "result"}, **attributes),
        operator("cast", {"X": "result"}, {"Out": "y"}, out_dtype=FLOAT32),
    )
    x = np.float32([[30000, 40000, 8192], [0, 0, 0]])
    assert_allclose(predictor_of(program, target=target).run(x)[0], expected(x.astype(np.float64)), rtol=2e-3)


def test_a_tensor_has_no_array_length():
    with pytest.raises(lite.LiteError, match="takes a tensor array"):
        predictor_of(protobuf_program(operator("lod_array_length", {"X": "x"}, {"Out": "y"})))


def test_rrelu_draws_its_slopes_unless_it_is_told_that_this_is_a_test():
    program = pir_program("1.rrelu")
    [y] = predictor_of(program).run(np.float32([[-1, -1, 2]] * 200))
    assert (y[:, 2] == 2).all()
    assert -1 / 3 <= y[:, :2].min() < -0.3 and -0.15 < y[:, :2].max() <= -1 / 8


def test_fractional_pooling_without_a_phase_draws_one_for_each_call():
    name = "pir/fractional_max_pool"
    program, weights = program_and_weights(name)
    program = re.sub(rb'"D":[\d.]+(\},"N":"random_u")', rb'"D":0.0\1', program)
    predictor, call = predictor_of(program, weights), calls(name)[0]
    assert len({predictor.run(call.inputs)[0].tobytes() for _ in range(40)}) > 1
