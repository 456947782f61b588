import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.testing import Arena, check, conformance_cases, single_op
from tests.cpu.checks import assert_matches_host, normal, run
from tests.graphs import floats, model_of

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "log", "log1p", "tanh", "sqrt", "floor", "ceil", "round", "sign")},
    "expm1": np.expm1,
    "atan": np.arctan,
    "erf": scipy.special.erf,
    "sigmoid": scipy.special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
}
GATES = {
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "silu": lambda x: x * scipy.special.expit(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "gelu_tanh": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "sin": np.sin,
    "cos": np.cos,
}


def test_every_instruction_set_passes_the_conformance_cases(cpu):
    harness = Arena(lite.Place("cpu"))
    reports = [report for case in conformance_cases() for report in harness.run_all(case)]
    assert [str(report) for report in reports if not report.passed] == []


@pytest.mark.slow
@pytest.mark.extensions
def test_every_instruction_set_passes_lite_check(cpu):
    assert [str(report) for report in check(cpu()) if not report.passed] == []


@pytest.mark.parametrize("name", [*FUNCTIONS, *GATES])
def test_a_function_is_accurate_over_the_whole_range(cpu, name):
    sizes = np.concatenate([np.geomspace(1e-44, 3e38, 2000), np.linspace(0, 100, 8001), [np.nan]])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf] * (name in FUNCTIONS)]).astype(np.float32)
    [y] = run(single_op(ops.UnaryParam(op=name), floats(len(x))), cpu(), x)
    with np.errstate(all="ignore"):
        expected = (FUNCTIONS | GATES)[name](x.astype(np.float64)).astype(np.float32)
    assert_allclose(y, expected, rtol=1e-6, atol=2**-125 if name in FUNCTIONS else 3e-7)  # sigmoid is 0 below that


def test_a_power_is_accurate_and_keeps_its_special_cases(cpu):
    special = [0, -0.0, 1, -1, -2.5, np.inf, -np.inf, np.nan]
    x = np.float32([*special, *np.geomspace(1e-20, 1e20, 200), *np.linspace(0.1, 9, 200)])[:, None]
    y = np.float32([*special, 2, 3, -3, *np.linspace(-9, 9, 64)])
    [powers] = run(single_op(ops.ElementwiseParam(op="elementwise_pow"), floats("n", 1), floats("m")), cpu(), x, y)
    with np.errstate(all="ignore"):
        assert_allclose(powers, np.power(x, y, dtype=float).astype(np.float32), rtol=2e-6, atol=2**-125)


@pytest.mark.parametrize("op", ["arg_max", "arg_min"])
def test_down_columns_the_first_extreme_or_nan_wins(cpu, rng, op):
    x = rng.choice(np.float32([-np.inf, -1, 0, 2, np.inf, np.nan]), (3, 7, 45), p=[0.1, 0.25, 0.25, 0.25, 0.1, 0.05])
    [positions] = run(single_op(ops.ArgReduceParam(1, op=op), floats(*x.shape)), cpu(), x)
    assert_array_equal(positions, x.argmax(1) if op == "arg_max" else x.argmin(1))


def test_running_sums_down_columns_lose_no_digits(cpu, rng):
    x = rng.random((20000, 19), np.float32)
    x[7, 0], x[9, 1] = np.inf, np.nan
    assert_allclose(run(single_op(ops.CumsumParam(0), floats(*x.shape)), cpu(), x)[0], x.cumsum(0, float), rtol=3e-7)


@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_samples_match_scipy(cpu, rng, padding, align_corners):
    x, grid = normal(rng, 2, 19, 6, 9), normal(rng, 2, 5, 7, 2)
    grid[0, 0, :3, 0] = 1e30, -1e9, 1
    model = single_op(
        ops.GridSampleParam("linear", padding, align_corners), floats("n", 19, "h", "w"), floats("n", 5, "p", 2)
    )
    [y] = run(model, cpu(), x, grid)
    places = (grid[..., ::-1].clip(-9, 9) + 1) / 2 * (np.array([6, 9]) - align_corners) - 0.5 * (not align_corners)
    mode = "nearest" if padding == "border" else "grid-constant"
    for n, c in np.ndindex(2, 19):
        expected = scipy.ndimage.map_coordinates(x[n, c], places[n].transpose(2, 0, 1), order=1, mode=mode)
        assert_allclose(y[n, c], expected, atol=1e-5)


def test_a_wide_max_pool_matches_scipy(cpu, rng):
    x, param = (
        normal(rng, 1, 19, 14, 17),
        ops.PoolParam("max", (9, 7), strides=(2, 1), pads_before=(4, 3), pads_after=(4, 3)),
    )
    expected = scipy.ndimage.maximum_filter(x, (1, 1, 9, 7), mode="constant", cval=-np.inf)[:, :, ::2]
    assert_array_equal(run(single_op(param, floats(1, 19, "h", "w")), cpu(), x)[0], expected)


def test_successive_float16_ops_are_rounded_once(cpu, rng):
    x, first, second = (normal(rng, 33, 33).astype(np.float16) for _ in range(3))

    def network(b, x):
        return b.linear(b.unary("tanh", b.transpose(b.linear(x, b.constant(first)), (1, 0))), b.constant(second))

    [y] = run(model_of(network, x=lite.TensorType(np.float16, x.shape)), cpu(), x)
    assert y.dtype == np.float16
    assert_allclose(y, np.tanh((x.astype(float) @ first).T) @ second, rtol=2**-11, atol=2e-5)


def test_every_float16_survives_the_round_trip_and_halves_round_to_even(cpu):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    [wide] = run(single_op(ops.CastParam(np.float32), lite.TensorType(np.float16, halves.shape)), cpu(), halves)
    assert_array_equal(wide, halves.astype(np.float32))
    with np.errstate(all="ignore"):
        x = np.concatenate([wide, (wide[1:] + wide[:-1]) / 2, [65519, 65520, 1e-9]], dtype=np.float32)
        expected = x.astype(np.float16)
    assert_array_equal(run(single_op(ops.CastParam(np.float16), floats(len(x))), cpu(), x)[0], expected)


@pytest.mark.parametrize("op", ["div", "floordiv", "mod", "fmod"])
def test_integer_division_never_traps(op):
    x, y = np.array([[-(2**63), 7, -7, 7], [-1, 0, 2, -2]])
    kind = lite.TensorType(np.int64, x.shape)
    assert_matches_host(single_op(ops.ElementwiseParam(op=f"elementwise_{op}"), kind, kind), lite.Context("cpu"), x, y)


@pytest.mark.parametrize("shape", [(1, 1 << 20, 1), (2, 40000, 19), (1, 400, 333)])
def test_a_long_sum_keeps_its_accuracy_on_any_threads(cpu, rng, shape):
    x, model = normal(rng, *shape) + 100, single_op(ops.ReduceParam([1]), floats(*shape))
    assert_allclose(run(model, cpu(), x)[0], x.sum(1, np.float64), rtol=1e-6)
    assert_array_equal(run(model, cpu(1), x), run(model, cpu(4), x))


@pytest.mark.parametrize(("queries", "keys", "depth"), [(1, 1, 1), (50, 77, 15), (7, 600, 70)])
def test_attention_matches_scipy(cpu, rng, queries, keys, depth):
    q, k, v = (normal(rng, 2, 3, length, depth) for length in (queries, keys, keys))
    mask = np.where(np.arange(keys) % 3 == 1, -np.inf, normal(rng, 2, 1, queries, keys)).astype(np.float32)
    model = single_op(ops.AttentionParam(0.3), *(floats(*array.shape) for array in (q, k, v, mask)))
    expected = scipy.special.softmax(q.astype(np.float64) @ k.mT * 0.3 + mask, -1) @ v
    assert_allclose(run(model, cpu(), q, k, v, mask)[0], expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(2, 1, 1, 37), (1, 3, 5, 37), (2, 1, 5, 1)], ids=["keys", "pairs", "queries"])
def test_attention_selects_its_scores(cpu, rng, shape):
    q, k, v = (normal(rng, 2, 3, length, 8) for length in (5, 37, 37))
    mask, keep = normal(rng, *shape), rng.random(shape) < 0.6
    model = single_op(ops.AttentionParam(0.3), *(lite.TensorType(x.dtype, x.shape) for x in (q, k, v, mask, keep)))
    expected = scipy.special.softmax(np.where(keep, q.astype(np.float64) @ k.mT * 0.3, 0) + mask, -1) @ v
    assert_allclose(run(model, cpu(), q, k, v, mask, keep)[0], expected, atol=1e-5)


@pytest.mark.parametrize("flags", [(False, False), (True, False), (False, True)])
def test_a_large_product_is_split_among_threads(cpu, rng, flags):
    x, y = normal(rng, 2, 101, 530), normal(rng, 530, 87)
    operands = [array.mT.copy() if flag else array for array, flag in zip((x, y), flags)]
    model = single_op(ops.MatmulParam(*flags), *(floats(*array.shape) for array in operands))
    assert_allclose(run(model, cpu(7), *operands)[0], x.astype(np.float64) @ y, atol=2e-4)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_few_rows_times_weights_beyond_the_cache(cpu, rng, rows):
    x, weight = normal(rng, rows, 1013), normal(rng, 1013, 601)
    [y] = run(model_of(lambda b, x: b.linear(x, b.constant(weight)), x=floats("n", 1013)), cpu(), x)
    assert_allclose(y, x.astype(float) @ weight, atol=2e-4)


def test_a_row_of_a_deep_product_is_the_same_among_any_number_of_rows(cpu, rng):
    x, weight = normal(rng, 19, 4501), normal(rng, 4501, 128) / 64
    model = model_of(lambda b, x: b.linear(x, b.constant(weight)), x=floats("n", 4501))
    predictor = lite.Predictor(model, target=cpu(1))
    [y] = predictor.run(x)
    assert_allclose(y, x.astype(float) @ weight, atol=2e-5)
    for rows in range(1, 19):
        assert_array_equal(predictor.run(x[-rows:])[0], y[-rows:])


@pytest.mark.parametrize("cell", ["lstm", "gru_reset_first"])
def test_threads_share_the_steps_of_a_wide_recurrence(cpu, rng, cell):
    param, hidden = ops.RecurrentParam(cell, (False, True)), 400
    width = param.gates * hidden
    weights = normal(rng, 2, width, hidden) / 20, normal(rng, 2, width)
    state = normal(rng, 1 + (cell == "lstm"), 2, 2, hidden)
    model, x = (
        single_op(param, floats(7, 2 * width), *weights, state, np.int64([0, 3]), np.int64([3, 4])),
        normal(rng, 7, 2 * width),
    )
    assert_matches_host(model, cpu(), x)
    assert_array_equal(run(model, cpu(5), x)[0], run(model, cpu(1), x)[0])


def test_large_copies_and_gathers_are_split_among_threads(cpu, rng):
    def network(b, x):
        rows = b.constant(rng.integers(-131, 131, 140))
        return (
            b.transpose(x, (0, 2, 1)),
            b.transpose(x, (2, 1, 0)),
            b.concat([x, x], 0),
            b.gather(x, rows, 1),
            b.gather(x, rows, 2),
        )

    assert_matches_host(model_of(network, x=floats(3, 131, 257)), cpu(5), normal(rng, 3, 131, 257), tolerance=0)
