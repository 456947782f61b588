"""Elementwise ops, casts and reductions on every element type, judged by NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from lite_core.testing import single_op
from tests.cpu.checks import DTYPES, assert_matches_host, awkward, normal, run, run_op
from tests.graphs import floats, model_of

ORDERED = "elementwise_max elementwise_min equal not_equal less_than less_equal greater_than greater_equal"
ARITHMETIC = "elementwise_add elementwise_sub elementwise_mul elementwise_div"
ON_INTEGERS = "elementwise_floordiv elementwise_mod elementwise_fmod bitwise_and bitwise_or bitwise_xor"
BINARY = {
    "b": "logical_and logical_or logical_xor equal not_equal",
    "f": f"{ORDERED} {ARITHMETIC}",
    "i": f"{ORDERED} {ARITHMETIC} {ON_INTEGERS}",
}
UNARY = {"b": "logical_not", "f": "negative abs relu sqrt floor ceil", "i": "negative abs sign", "u": "bitwise_not"}


def assert_equals_host(network, context, *inputs):
    model = model_of(network, **{name: lite.TensorType(x.dtype, x.shape) for name, x in zip("xyz", inputs)})
    expected = lite.Predictor(model, target="host", optimize=False).run(*inputs)
    for position, (ours, theirs) in enumerate(zip(run(model, context, *inputs), expected, strict=True)):
        assert_array_equal(ours, theirs, f"output {position}", strict=True)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "float16"])
def test_arithmetic_is_exact_in_whole_blocks_in_remainders_and_when_broadcast(cpu, rng, dtype):
    kind = np.dtype(dtype).kind
    x, y = awkward(rng, dtype, 2, 1100), awkward(rng, dtype, 2, 1)
    x[:, :512] = rng.integers(-9, 9, (2, 512)).astype(dtype)  # small int64 are divided another way
    y[0] = 3

    def network(b, x, y, z):
        results = [b.binary(op, x, other) for op in BINARY[kind.replace("u", "i")].split() for other in (y, z)]
        return [*results, *(b.unary(op, x) for op in UNARY[kind].split()), b.where(b.binary("equal", x, z), y, z)]

    assert_equals_host(network, cpu(), x, y, x[::-1].copy())


@pytest.mark.parametrize("dtype", ["int16", "float32", "int64"])
@pytest.mark.parametrize("width", [3, 4, 9])
def test_a_column_is_broadcast_over_short_rows(cpu, rng, dtype, width):
    inputs = awkward(rng, dtype, 700, width), awkward(rng, dtype, 700, 1), awkward(rng, "bool", 700, 1)
    assert_equals_host(lambda b, x, y, z: b.where(z, x, y), cpu(), *inputs)


@pytest.mark.parametrize("dtype", DTYPES)
def test_casts_to_every_type(cpu, rng, dtype):
    x = awkward(rng, dtype, 600) if np.dtype(dtype).kind != "f" else rng.uniform(0, 127, 600).astype(dtype)
    assert_equals_host(lambda b, x: [b.cast(x, goal) for goal in DTYPES if goal != dtype], cpu(), x)


def test_a_float_that_is_cast_to_a_byte_wraps_round_within_int32_and_is_zero_beyond(cpu):
    x = np.resize(np.float32([-1.9, 257.5, -300, 2**31 - 128, 2**31, -3e30, np.inf, np.nan]), 72)
    assert_array_equal(run_op(ops.CastParam("uint8"), cpu(), x)[0], np.resize([255, 1, 212, 128, 0, 0, 0, 0], 72))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_beyond_int32_are_cast_to_int64(cpu, dtype):
    x = np.resize(np.array([-1.9, 2**31, -(2**40), 2**62, 0.9], dtype), 70)
    assert_equals_host(lambda b, x: b.cast(x, "int64"), cpu(), x)


@pytest.mark.parametrize("op", ["exp", "tanh"])
def test_float64_exponentials_are_good_to_the_last_digits(cpu, rng, op):
    sizes = np.concatenate([10 ** rng.uniform(-20, 3, 4000), rng.uniform(700, 750, 500), [0, 1e-310, 1e300, np.inf]])
    x = np.concatenate([sizes, -sizes, [np.nan]])
    [y] = run_op(ops.UnaryParam(op=op), cpu(), x)
    with np.errstate(over="ignore"):
        assert_allclose(y, getattr(np, op)(x), rtol=7e-16, atol=5e-324)
    assert_array_equal(np.signbit(y[:-1]), np.signbit(x[:-1]) & (op == "tanh"))


def test_single_ops_on_long_tensors_stay_within_their_buffers(cpu, rng):
    def network(b, x, y, z):
        casts = [b.cast(source, goal) for source in (x, y, z) for goal in ("float16", "float32", "int16", "int64")]
        others = [b.binary(op, w, 3) for w in (x, y, z) for op in ("elementwise_mod", "elementwise_mul", "less_than")]
        return [*casts, *others, b.where(others[2], x, 1), b.where(others[2], y, 1), b.cast(others[2], "float32")]

    x = rng.uniform(0, 99, 40003).astype(np.float32)
    assert_equals_host(network, cpu(1), x, x.astype(np.int64), x.astype(np.uint8))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_single_ops_broadcast_over_rows_that_are_longer_than_their_buffers(cpu, rng, dtype):
    def network(b, x, y, z):
        return [b.binary(op, *pair) for op in ("elementwise_add", "less_than") for pair in [(x, y), (z, x), (y, z)]]

    inputs = (awkward(rng, dtype, *shape) for shape in [(3, 2, 5003), (3, 1, 1), (5003,)])
    assert_equals_host(network, cpu(), *inputs)


def test_a_chain_mixes_booleans_from_floats_from_integers_and_from_memory(cpu, rng):
    def network(b, x, y, z):
        def low(bound):
            return b.binary("less_than", x, bound)

        def twice(mask):
            return b.where(mask, b.cast(b.where(mask, y, 7), "float32"), x)

        return [
            twice(low(0)),
            twice(b.binary("greater_than", y, 0)),
            b.where(b.binary("logical_and", low(0.1), b.unary("logical_not", low(-1))), x, 2),
            b.where(b.binary("logical_xor", low(0.2), z), x, 3),
            b.where(low(0.3), z, b.binary("logical_or", low(1), b.constant(False))),
            b.binary("equal", low(0.4), low(0.9)),
            b.add(b.cast(low(0.5), "int64"), y),
            b.mul(b.cast(b.cast(low(0.6), "float32"), "float64"), b.cast(z, "float64")),
            b.where(b.constant(True), b.add(x, 1), x),
        ]

    assert_equals_host(network, cpu(), normal(rng, 1064), rng.integers(-3, 3, 1064), rng.random(1064) < 0.5)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32", "int64", "float32", "float64"])
def test_reductions_along_short_and_long_rows_and_down_columns(cpu, rng, dtype):
    x = awkward(rng, dtype, 140, 5, 31)
    if x.dtype.kind == "f":  # whole numbers, so that the order of a sum does not matter
        x = np.where(rng.random(x.shape) < 0.005, np.nan, rng.integers(-99, 99, x.shape)).astype(dtype)

    def network(b, x):
        results = []
        for y, axis in [(x, 0), (x, 2), (b.reshape(x, (4340, 5)), 1), (b.reshape(x, (20, 1085)), 0)]:
            results += [b.reduce(op, y, [axis]) for op in ["max", "min", "sum"][: 2 if dtype == "bool" else 3]]
            results += [b.apply(ops.ArgReduceParam(axis, op=op), y) for op in ops.ArgReduceParam.ops]
            results += [] if dtype == "bool" else [b.apply(ops.CumsumParam(axis), y)]
        return results

    assert_equals_host(network, cpu(), x)


@pytest.mark.parametrize("count", [24, 33, 47, 80])
def test_the_extreme_of_a_row_is_found_at_each_position_beside_infinities(cpu, rng, count):
    x = normal(rng, 4, count, count)
    x[3, :, -1] = -np.inf
    for matrix, value in zip(x, [9, -9, np.nan, np.inf]):
        np.fill_diagonal(matrix, value)
    assert_equals_host(lambda b, x: [b.reduce(op, x, [2]) for op in ("max", "min")], cpu(), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_means_of_short_rows_and_of_columns(cpu, rng, dtype):
    model = model_of(lambda b, x: [b.reduce("mean", x, [i]) for i in (0, 1)], x=lite.TensorType(dtype, (301, 12)))
    assert_matches_host(model, cpu(), rng.normal(size=(301, 12)).astype(dtype), tolerance=1e-6)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 203, 4301), (4, 9, 1100), (700, 203, 1), (2, 0, 5)])
def test_thin_products_are_the_same_on_any_threads(cpu, rng, rows, depth, columns):
    x, y = normal(rng, 2, rows, depth), normal(rng, depth, columns)
    for flags in [(False, False), (True, False), (False, True)]:
        operands = [array.mT.copy() if flag else array for array, flag in zip((x, y), flags)]
        model = single_op(ops.MatmulParam(*flags), *(floats(*array.shape) for array in operands))
        [product] = run(model, cpu(7), *operands)
        assert_allclose(product, x.astype(float) @ y, atol=1e-4)
        assert_array_equal(product, run(model, cpu(1), *operands)[0])
