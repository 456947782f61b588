"""Recurrences whose weights are spread over the multiprocessors, on the emulator and on a GPU, against NumPy."""

from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.sizes import symbol
from lite_core.testing import guarded
from tests.conftest import usable
from tests.cuda import emulator, layers
from tests.graphs import floats, model_of

TOLERANCES = {"float32": 2e-5, "tf32": 3e-3, "float16": 3e-3, "bfloat16": 3e-2}


def check(model, context, batches, rng, growth=1):
    predictor, host = lite.Predictor(model, target=context, strict=True), lite.Predictor(model, target="host")
    with guarded(context):
        for lengths in batches:
            inputs = layers.sequences(model, lengths, rng)
            for actual, expected in zip(predictor.run(*inputs), host.run(*inputs), strict=True):
                largest = abs(expected).max(initial=1)
                assert_allclose(actual, expected, rtol=0, atol=TOLERANCES[context.device.precision] * largest * growth)


@pytest.mark.parametrize(
    ("cell", "hidden", "precision"),
    [
        ("lstm", 164, "float32"),
        ("gru_reset_first", 188, "float32"),
        ("gru", 187, "float16"),
        ("gru_reset_first", 190, "bfloat16"),
        ("relu", 340, "tf32"),
    ],
)
def test_a_recurrence_too_wide_for_one_multiprocessor_matches_numpy(open_context, cell, hidden, precision, rng):
    batches = [3], [1, 0, 3, 2, 1, 1, 0, 1, 2], [0, 0], []
    check(layers.recurrence(cell, hidden), open_context(precision, multiprocessors=3), batches, rng)


@pytest.mark.parametrize("precision", ["float16", "tf32"])
def test_many_narrow_sequences_of_very_different_lengths_match_numpy(open_context, precision, rng):
    lengths = [*rng.integers(0, 3, 45), 37, 1, 2, 20]  # long enough to go round the ring of states
    check(layers.recurrence("lstm", 40), open_context(precision, multiprocessors=2), [lengths, [2]], rng)


def test_a_wide_layer_takes_many_sequences_32_at_a_time(open_context, rng):
    check(layers.recurrence("tanh", 520), open_context("float16", multiprocessors=3), [rng.integers(0, 3, 37)], rng)


def test_weights_that_do_not_fit_on_the_chip_are_read_at_each_step(open_context, rng):
    context = open_context(multiprocessors=3)
    context.device.chip = attrs.evolve(context.device.chip, shared_bytes=64 << 10)
    check(layers.recurrence("lstm", 530), context, [[2]], rng)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("cell", "hidden", "precision"),
    [
        ("lstm", 1024, "float32"),
        ("lstm", 1024, "float16"),
        ("gru", 1100, "tf32"),
        ("gru_reset_first", 300, "bfloat16"),
        ("tanh", 2600, "float16"),
    ],
)
def test_the_blocks_of_a_whole_gpu_pass_their_states_on(cell, hidden, precision, rng):
    """Over 40 steps a few cells magnify an error: NumPy with operands rounded to TF32 is itself up to 5e-3 off."""
    batches = [40], rng.integers(0, 41, 32), rng.integers(0, 21, 150)
    check(layers.recurrence(cell, hidden), lite.Context(usable("cuda"), precision=precision), batches, rng, growth=4)


@pytest.mark.gpu
def test_recurrences_that_compete_for_the_multiprocessors_finish_with_the_same_bits(rng):
    model = layers.recurrence("lstm", 640)
    predictors = [lite.Predictor(model, target=lite.Context(usable("cuda"), precision="tf32")) for _ in range(4)]
    inputs = layers.sequences(model, [30] * 9, rng)
    expected = predictors[0].run(*inputs)[0]

    def repeat(predictor):
        tensors = [lite.Tensor.from_numpy(x).to(predictor.context) for x in inputs]
        for y in [predictor.run_tensors(*tensors)[0] for _ in range(20)]:
            assert_array_equal(y.numpy(), expected)

    with ThreadPoolExecutor(len(predictors)) as pool:
        list(pool.map(repeat, predictors))


def test_a_state_with_the_bits_that_mark_a_missing_one_gives_nan(open_context, rng):
    model = layers.recurrence("lstm", 164)
    x, state, *others = layers.sequences(model, [2, 2], rng)
    state[0, :, 0].view(np.uint32)[:] = 0xFFFFFFFF
    y = lite.Predictor(model, target=open_context(multiprocessors=3)).run(x, state, *others)[0]
    assert np.isnan(y[:2]).all() and np.isfinite(y[2:]).all()


def test_a_wide_recurrence_reports_a_sequence_past_its_input_and_then_works(open_context, rng):
    model = layers.recurrence("lstm", 164)
    predictor, inputs = lite.Predictor(model, target=open_context()), layers.sequences(model, [2, 1], rng)
    with pytest.raises(lite.InputError, match="runs past"):
        predictor.run(*inputs[:-1], np.array([2, 2]))
    assert_allclose(predictor.run(*inputs)[0], lite.Predictor(model, target="host").run(*inputs)[0], atol=2e-5)


@pytest.mark.parametrize(
    ("cell", "weight", "chip", "kept", "expected"),
    [
        ("tanh", 0.5, emulator.H100, (), "float16"),
        ("tanh", 0.5, emulator.H100, ["recurrent"], "float32"),
        ("tanh", 1e5, emulator.H100, (), "tf32"),
        ("tanh", 1e-6, emulator.T4, (), "float32"),
        ("relu", 0.5, emulator.H100, (), "tf32"),
    ],
)
def test_float16_is_used_only_where_its_range_will_do(cell, weight, chip, kept, expected):
    def network(b, x):
        arrays = np.full((1, 400, 400), weight, "f"), np.zeros((1, 400), "f"), np.zeros((1, 1, 1, 400), "f"), [0], [3]
        return b.apply_all(ops.RecurrentParam(cell), x, *(b.constant(np.asarray(array)) for array in arrays))[0]

    context = emulator.context(emulator.Planner, chip, "float16", kept)
    [placed] = lite.Predictor(model_of(network, x=floats(3, 400)), target=context).placement
    assert placed.precision == expected


@pytest.mark.parametrize(
    ("weight_scale", "state", "arithmetic"), [(1e-9, 0, "FLOAT16"), (1e7, 0, "FLOAT16"), (1e-6, 1e6, "TF32")]
)
def test_tf32_keeps_its_range_when_its_operands_are_stored_as_float16(
    open_context, weight_scale, state, arithmetic, rng
):
    """Large weights meet a small hidden state, and the other way round."""
    hidden, context = 352, open_context("tf32", multiprocessors=3)
    weights = (rng.standard_normal((1, hidden, hidden)) * weight_scale / hidden**0.5).astype("f")
    x = (rng.standard_normal((2, hidden)) * min(1 / weight_scale, 1)).astype("f")
    x[1] = 0  # so that the second step is the product alone

    def network(b, x):
        operands = b.constant(weights), b.constant(np.zeros((1, hidden), "f")), b.full((1, 1, 1, hidden), state, "f")
        return b.apply_all(ops.RecurrentParam("tanh"), x, *operands, *(b.constant([n], np.int64) for n in (0, 2)))[0]

    model, build, launched = model_of(network, x=floats(2, hidden)), context.device.graph, []
    context.device.graph = lambda nodes: launched.extend(nodes) or build(nodes)
    [actual], [expected] = (lite.Predictor(model, target=target).run(x) for target in (context, "host"))
    assert f"ARITHMETIC = {arithmetic};" in launched[-1].source.generated
    assert_allclose(actual[1], expected[1], rtol=0, atol=3e-3 * abs(expected[1]).max())


@pytest.mark.parametrize(("cell", "hidden"), [("lstm", 170), ("gru_reset_first", 190)])
def test_float32_on_the_tensor_cores_is_as_accurate_as_float32(open_context, cell, hidden, rng):
    """Judged by float64. Small inputs give small states, which float16 alone would flush to zero."""
    param, context = ops.RecurrentParam(cell, (False, True)), open_context(multiprocessors=3)
    weights = rng.standard_normal((2, param.gates * hidden, hidden), np.float32) / hidden**0.5

    def model(dtype):
        def network(b, x, starts, lengths):
            state = b.full((1 + (cell == "lstm"), 2, starts.shape[0], hidden), 0, dtype)
            operands = b.constant(weights, dtype), b.constant(np.zeros(weights.shape[:2], dtype)), state
            return b.apply_all(param, x, *operands, starts, lengths)[0]

        x = lite.TensorType(dtype, (symbol("rows"), weights.size // hidden))
        offsets = lite.TensorType("int64", [symbol("n")])
        return model_of(network, x=x, starts=offsets, lengths=offsets)

    predictor = lite.Predictor(model(np.float32), target=context, strict=True)
    for count, scale in ((3, 1e-7), (19, 1)):
        x = scale * rng.standard_normal((3 * count, weights.size // hidden), np.float32)
        offsets = 3 * np.arange(count), np.full(count, 3)
        [expected] = lite.Predictor(model(np.float64), target="host").run(x.astype(np.float64), *offsets)
        assert np.linalg.norm(predictor.run(x, *offsets)[0] - expected) < 2e-7 * np.linalg.norm(expected)


def test_the_products_between_stacked_recurrences_have_16_bits(open_context, rng):
    def network(b, x):
        w, (rows, _) = layers.Weights(b), x.shape
        for _ in range(2):
            operands = w.of(1, 48, 16, fan_in=16), w.of(1, 48), b.full((1, 1, 1, 16), 0, "f")
            steps = (b.constant([n], np.int64) for n in (0, rows))
            x, _ = b.apply_all(ops.RecurrentParam("gru"), w.dense(x, 48), *operands, *steps)
        return x

    model, x = model_of(network, x=floats(5, 16)), rng.standard_normal((5, 16), np.float32)
    predictor = lite.Predictor(model, target=open_context("float16"), strict=True)
    assert {placed.precision for placed in predictor.placement} == {"float16", "float32 on float16 tensors"}
    assert_allclose(predictor.run(x)[0], lite.Predictor(model, target="host").run(x)[0], atol=5e-3)
