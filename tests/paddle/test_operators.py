"""Each operator gives what Paddle gave, in every format."""

import pytest

import lite_core as lite
from lite_paddle.converters import CONVERTERS
from lite_paddle.formats.files import read_files
from lite_paddle.formats.finding import find_program
from lite_paddle.formats.program import walk
from lite_paddle.formats.schema import ProgramMessage
from lite_paddle.reader import read_model
from tests import corpus
from tests.conftest import usable
from tests.paddle.archives import archived_cases, calls, nb_file, program_and_weights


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
ON_OPENCL += ["legacy/interpolate_rounds_its_size", "pir/pool_window_larger_than_image", "pir/edges_of_functions"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_OPENCL)
def test_operator_matches_paddle_on_opencl(name):
    check(name, "opencl")


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in archived_cases() if not name.startswith("legacy/")])
def test_operator_matches_paddle_on_cuda(name):
    check(name, usable("cuda"))


DATED = ["fluid/integer_division", "fluid/reshaping", "fluid/scalars_have_one_axis", "legacy/integer_arithmetic"]
DATED += ["legacy/interpolate_rounds_its_size", "legacy/non_finite_values", "legacy/reductions", "legacy/slicing"]


@pytest.mark.parametrize("name", DATED)
def test_a_program_of_version_0_has_the_meanings_of_its_writer(name):
    program, weights = program_and_weights(name)
    message = ProgramMessage.FromString(program)
    message.version.number = 0
    predictor = lite.Predictor(read_model(message.SerializeToString(), weights, converters=CONVERTERS), target="host")
    for call in calls(name):
        call.check(predictor)


# Paddle's CPU builds cannot export or run these. Each shares its converter with a name that has a case, or a test.
WITHOUT_A_CASE = {
    *("sync_batch_norm", "pd_op.sync_batch_norm", "memcpy_h2d", "pd_op.memcpy_h2d"),  # only for GPUs
    *("pd_op.depthwise_conv2d_bias", "pd_op.depthwise_conv3d_bias"),  # likewise
    *("assert", "pd_op.assert"),  # pruned on export
    "rrelu",  # 2.6.2 exports it without an output that it needs
    "pd_op.dequantize_linear",  # 3.3.1 quantises instead
}


def test_every_converter_has_a_case_that_paddle_ran():
    programs = [program_and_weights(name) for name in archived_cases()]
    programs += [(find_program(corpus.path(name)),) for name in corpus.NAMES]
    programs.append((nb_file("sparse_convolutions/arm+sparse"),))
    seen = {operator.type for sources in programs for operator in walk(read_files(*sources)[0].block)}
    assert CONVERTERS.keys() - seen == WITHOUT_A_CASE
