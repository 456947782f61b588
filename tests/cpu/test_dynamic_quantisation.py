"""Ranges that are found on each call, and attention on bytes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core import TensorType, ops
from lite_core.testing import single_op
from tests.cpu.checks import normal, run
from tests.graphs import floats, model_of

RANGE = ops.QuantisationRangeParam()


def dynamically_quantised(b, x):
    parameters = b.apply_all(RANGE, x)
    return b.apply(ops.DequantiseParam(), b.apply(ops.QuantiseParam(), x, *parameters), *parameters)


def quantised_fc(b, rng, x, columns):
    weight = rng.integers(-127, 128, (columns, x.shape[-1]), np.int8)
    constants = weight, normal(rng, columns, 1) / 500, np.zeros((1, 1), np.int8), normal(rng, columns)
    return b.apply(ops.QuantisedFcParam(), dynamically_quantised(b, x), *map(b.constant, constants))


def attention(b, x):
    heads = b.transpose(b.reshape(x, (*x.shape[:2], 4, 10)), (0, 2, 1, 3))
    y = b.apply(ops.AttentionParam(0.3), heads, heads, heads)
    return b.reshape(b.transpose(y, (0, 2, 1, 3)), x.shape)


PRODUCERS = {
    "layer_norm": lambda b, rng, x: b.apply(ops.LayerNormParam(1e-5), x),
    "integer_fc": lambda b, rng, x: quantised_fc(b, rng, x, 150),
    "fused_integer_fc": lambda b, rng, x: b.add(b.unary("gelu", quantised_fc(b, rng, x, 40)), x),
    "strided_attention": lambda b, rng, x: attention(b, x),
}


@pytest.mark.parametrize("op", PRODUCERS)
def test_the_op_that_writes_a_tensor_finds_its_range(cpu, rng, op):
    def build(b, x):
        y = PRODUCERS[op](b, rng, x)
        return y, *b.apply_all(RANGE, y)

    predictor = lite.Predictor(model_of(build, x=floats("batch", "length", 40)), target=cpu(), strict=True)
    assert f"{op}_with_range" in [placed.op for placed in predictor.placement]
    for shape, size in [((3, 170), 9), ((1, 1), 1), ((0, 5), 1), ((3, 170), 0.1)]:  # a range must not outlive its call
        y, *found = predictor.run(normal(rng, *shape, 40) * size)
        assert found == list(RANGE.reference(y))


@pytest.mark.parametrize("special", [-0.0, 1e-42, 7, -7, np.inf, np.nan, -np.nan])
@pytest.mark.parametrize("background", [0, 1, -1])
def test_one_value_anywhere_can_set_the_range(cpu, special, background):
    model = single_op(RANGE, floats("n"))
    for count, position in [(1, 0), (37, 36), (100_003, 61_000)]:
        x = np.full(count, background, np.float32)
        x[position] = special
        with np.errstate(all="ignore"):
            assert_array_equal(run(model, cpu(), x), RANGE.reference(x))


def byte_operands(rng, batch, queries, keys, depth, value_depth):
    shapes = (batch, 3, queries, depth), (batch, 3, keys, depth), (batch, 3, keys, value_depth)
    scale = np.array(0.03 / depth**0.25, np.float32)
    return [x for shape in shapes for x in (rng.integers(256, size=shape, dtype=np.uint8), scale, zero_point(rng))]


def zero_point(rng):
    return np.array(rng.integers(100, 156), np.uint8)


def run_attention(context, param, inputs):
    return run(single_op(param, *(TensorType(x.dtype, x.shape) for x in inputs)), context, *inputs)[0]


@pytest.mark.extensions
@pytest.mark.parametrize("sizes", [(2, 70, 130, 32, 32), (1, 1, 1, 1, 1), (1, 33, 17, 70, 5), (3, 5, 64, 7, 81)])
def test_attention_on_bytes_rounds_its_weights_as_the_definition_does(cpu, rng, sizes):
    """A weight near a tie may be a step off. Weights that were not rounded, or by another range, would all be off."""
    batch, queries, keys, *_ = sizes
    masks = [normal(rng, batch, 1, 1, keys), normal(rng, 1, 1, queries, keys) > -1]
    param, inputs = ops.QuantisedAttentionParam(ops.AttentionParam(0.7)), [*byte_operands(rng, *sizes), *masks]
    expected, actual = param.reference(*inputs), run_attention(cpu(), param, inputs)
    is_off = (np.abs(actual - expected) > 1e-5 * np.abs(expected).max()).any(-1)
    assert is_off.mean() < 0.02 and np.abs(actual - expected).max() <= 2 * inputs[7]
    assert_array_equal(actual, run_attention(cpu(1), param, inputs))


@pytest.mark.parametrize("nan_to_zero", [False, True])
def test_a_query_that_sees_no_key_gives_nan_or_zeros(cpu, rng, nan_to_zero):
    mask = np.zeros((1, 1, 6, 9), np.float32)
    mask[..., 4, :] = -np.inf
    param = ops.QuantisedAttentionParam(ops.AttentionParam(1, nan_to_zero))
    y = run_attention(cpu(), param, [*byte_operands(rng, 1, 6, 9, 8, 8), mask])
    assert_array_equal(y[:, :, 4], 0 if nan_to_zero else np.nan)
    assert np.isfinite(np.delete(y, 4, 2)).all()
