"""Top-k, nonzero and suppression, against NumPy's sorts and the ops' references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.testing import conformance_cases, single_op
from tests.cpu.checks import DTYPES, awkward, normal, run, run_op
from tests.graphs import floats, model_of


def best_positions(x, k, axis, largest):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # NaN is last, and -0 is 0
    return np.argsort(-ranks if largest else ranks, axis, "stable").take(range(k), axis)


def assert_ranks(context, x, ks, axis=-1):
    choices = [(k, axis, largest) for k in ks for largest in (True, False)]

    def network(b, x):
        return [y for choice in choices for y in b.apply_all(ops.TopKParam(*choice), x)]

    results = run(model_of(network, x=lite.TensorType(x.dtype, x.shape)), context, x)
    for choice, values, positions in zip(choices, results[::2], results[1::2]):
        assert_array_equal(positions, best_positions(x, *choice), str(choice))
        assert_array_equal(values, np.take_along_axis(x, positions, axis))


@pytest.mark.parametrize("dtype", DTYPES)
def test_top_k_keeps_ties_in_order_and_takes_nan_as_greatest(rng, dtype):
    assert_ranks(lite.Context("cpu"), awkward(rng, dtype, 2, 777), [1, 5, 33, 200, 777])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", ["random", "ascending", "constant", "padded"])
def test_top_k_of_a_long_row(rng, dtype, order):
    x = rng.normal(size=9001).astype(dtype)
    padded = np.where(x > 2, x, -np.inf)
    x = {"random": x, "ascending": np.sort(x), "constant": x * 0, "padded": padded}[order]
    assert_ranks(lite.Context("cpu"), x, [32, 300, 9001])


def test_threads_share_the_rows_of_any_axis(cpu, rng):
    assert_ranks(cpu(), np.round(normal(rng, 3, 50, 41) * 4), [1, 2, 40], axis=1)


def test_k_follows_an_open_size(rng):
    model = model_of(lambda b, x: b.apply_all(ops.TopKParam(x.shape[0] // 2), x), x=floats("n"))
    predictor = lite.Predictor(model, strict=True)
    for count in (90, 1, 2, 0, 700):
        x = normal(rng, count)
        assert_array_equal(predictor.run(x)[0], np.sort(x)[::-1][: count // 2])


@pytest.mark.parametrize(
    "case", [case for case in conformance_cases() if case.param.op in ("greedy_nms", "matrix_nms")], ids=str
)
def test_suppression_passes_its_cases_on_each_instruction_set(cpu, case):
    for result, expected in zip(run_op(case.param, cpu(), *case.inputs), case.expected(), strict=True):
        assert_allclose(result, expected, rtol=2e-6)


@pytest.mark.parametrize("threshold", [-1, 0, 0.1])
def test_suppression_ranks_more_candidates_when_most_are_suppressed(cpu, rng, threshold):
    corners = rng.normal(size=(1, 1, 3000, 2)).astype(np.float32) ** 3
    inputs = np.concatenate([corners, corners + 20], -1), normal(rng, 1, 2, 3000), np.array(threshold, np.float32)
    param = ops.GreedyNmsParam(40, candidates=2900)
    for result, expected in zip(run_op(param, cpu(), *inputs), param.reference(*inputs)):
        assert_array_equal(result, expected)


@pytest.mark.parametrize("bound", [0, 5, 100, 1003])
def test_nonzero_stops_at_its_bound_and_pads_with_zeros(rng, bound):
    x = rng.random((4, 1001)) < [[0], [0.02], [0.5], [1]]
    positions, counts = run_op(ops.BoundedNonzeroParam(bound), lite.Context("cpu"), x)
    for row, own, count in zip(x, positions, counts):
        assert_array_equal(own[:count], np.flatnonzero(row)[:bound])
        assert not own[count:].any()


@pytest.mark.in_process
def test_a_long_suppression_can_be_stopped(rng):
    corners = np.arange(400_000, dtype=np.float32)[:, None] + np.float32([0, 0, 1, 1])  # a minute's work
    inputs = corners[None, None], normal(rng, 1, 1, len(corners)), np.array(0.5, np.float32)
    param = ops.GreedyNmsParam(len(corners), candidates=len(corners))
    predictor = lite.Predictor(single_op(param, *(floats(*x.shape) for x in inputs)), strict=True)
    with pytest.raises(lite.CancelledError), lite.CancelScope(timeout=0.1):
        predictor.run(*inputs)
