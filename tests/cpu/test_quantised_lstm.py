"""The dynamically quantised LSTM, on each instruction set. ONNX Runtime is the judge."""

import numpy as np
import pytest

import lite_core as lite
from lite_core import ops
from lite_core.testing import single_op
from tests.cpu.checks import assert_matches_host, normal, run
from tests.onnx.graphs import reference_session, saved
from tests.onnx.quantised_lstms import CASES, quantised_lstm


def operands(rng, steps, lengths, directions, hidden):
    """With weights of the whole range of int8, whose products would saturate ONNX Runtime's shorts on AVX2."""
    channels = directions, 4 * hidden
    return [
        normal(rng, steps, len(lengths), *channels),
        rng.choice(np.int8([-128, 127]), (directions, hidden, 4 * hidden)),
        rng.uniform(1e-4, 2e-4, channels).astype(np.float32),
        rng.integers(-128, 128, channels, np.int32),
        normal(rng, 2, directions, len(lengths), hidden),
        np.int64(lengths),
    ]


def model_of(param, x, weight, scale, zero_point, state, lengths):
    x_type, state_type, lengths_type = (lite.TensorType(each.dtype, each.shape) for each in (x, state, lengths))
    return single_op(param, x_type, weight, scale, zero_point, state_type, lengths_type), x, state, lengths


@pytest.mark.parametrize("case", CASES)
def test_one_kernel_gives_onnx_runtimes_results(cpu, tmp_path, rng, case):
    model, feed = quantised_lstm(rng, **CASES[case])
    predictor = lite.load(path := saved(model, tmp_path), target=cpu(), strict=True)
    assert [each.kernel for each in predictor.placement].count("QuantisedLstm") == 1
    for ours, theirs in zip(predictor.run(feed), reference_session(path).run(None, feed), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)


@pytest.mark.extensions
@pytest.mark.parametrize("hidden", [1, 17, 64, 131])
def test_extreme_weights_do_not_saturate(cpu, rng, hidden):
    model, *inputs = model_of(ops.QuantisedLstmParam((False, True)), *operands(rng, 1, [1] * 7, 2, hidden))
    assert_matches_host(model, cpu(), *inputs)


@pytest.mark.parametrize("reverse", [(True,), (False, True)])
def test_threads_do_not_change_the_results(cpu, rng, reverse):
    model, *inputs = model_of(ops.QuantisedLstmParam(reverse), *operands(rng, 3, [3, 0, 2] * 4, len(reverse), 150))
    for alone, shared in zip(run(model, cpu(1), *inputs), run(model, cpu(3), *inputs)):
        np.testing.assert_array_equal(alone, shared)


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_outside_the_input_is_refused(cpu, rng, length):
    model, *inputs = model_of(ops.QuantisedLstmParam(), *operands(rng, 3, [2, length], 1, 5))
    with pytest.raises(lite.InputError, match="length is negative or runs past the 3 rows"):
        run(model, cpu(), *inputs)
