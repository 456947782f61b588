"""The kernels of a decoder's step and prompt: few queries, hidden keys, and products with one row."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from lite_core import TensorType, ops
from lite_core.testing import single_op
from tests.cpu.checks import normal, run
from tests.graphs import floats, model_of

LOWEST = np.finfo(np.float32).min


def attended(context, *inputs, nan_to_zero=False):
    model = single_op(ops.AttentionParam(0.3, nan_to_zero), *(TensorType(x.dtype, x.shape) for x in inputs))
    return run(model, context, *inputs)[0]


def expected(q, k, v, mask=0, keep=True, nan_to_zero=False):
    with np.errstate(all="ignore"):
        weights = softmax(np.where(keep, 0.3 * q.astype(float) @ k.astype(float).mT, 0) + mask, axis=-1)
        return (np.nan_to_num(weights) if nan_to_zero else weights) @ v


def heads(rng, queries, keys, depth=20, value_depth=37):
    return normal(rng, 2, 2, queries, depth), normal(rng, 2, 2, keys, depth), normal(rng, 2, 2, keys, value_depth)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 1301), (2, 7), (3, 512), (4, 513), (7, 1030), (16, 600)])
def test_few_queries_get_one_answer_on_any_number_of_threads(cpu, rng, queries, keys):
    inputs = *heads(rng, queries, keys), normal(rng, 2, 1, queries, keys), normal(rng, 1, 2, 1, keys) > -1
    result = attended(cpu(1), *inputs)
    assert_allclose(result, expected(*inputs), atol=1e-5)
    assert_array_equal(attended(cpu(5), *inputs), result)


@pytest.mark.parametrize("nan_to_zero", [False, True])
def test_chunks_of_keys_may_be_hidden_or_hold_nan(cpu, rng, nan_to_zero):
    (q, k, v), mask = heads(rng, 4, 1100), np.zeros((1, 1, 4, 1100), np.float32)
    mask[..., 0, :600], mask[..., 1, 500:], mask[..., 2, :] = -np.inf, LOWEST, -np.inf
    k[0, 1, 700, 3], v[1, 0, 1099, 5] = np.nan, np.nan
    result = attended(cpu(), q, k, v, mask, nan_to_zero=nan_to_zero)
    assert_allclose(result, expected(q, k, v, mask, nan_to_zero=nan_to_zero), atol=1e-5)


@pytest.mark.parametrize("hiding", [-np.inf, LOWEST])
@pytest.mark.parametrize("flaw", [None, "key", "value", "large key", "mask", "all hidden"])
def test_hidden_keys_are_left_out_only_where_they_cannot_matter(cpu, rng, hiding, flaw):
    q, k, v = heads(rng, 70, 83)
    mask = np.where(np.tri(70, 83, 3), 0, hiding).astype(np.float32)[None, None]
    match flaw:
        case "key":
            k[0, 1, 82, 0] = np.nan
        case "value":
            v[1, 0, 80, 36] = np.nan
        case "large key":
            q[0, 0, 2], k[0, 0, 81] = 1, np.inf
        case "mask":
            mask[..., 5, 79] = np.nan
        case "all hidden":
            mask[..., 5, :] = hiding
    result = attended(cpu(1), q, k, v, mask)
    assert_allclose(result, expected(q, k, v, mask), atol=1e-5)
    assert_array_equal(attended(cpu(5), q, k, v, mask), result)


@pytest.mark.parametrize(("depth", "columns"), [(5, 100), (67, 333), (1500, 520), (700, 1001)])
def test_one_row_gives_what_it_gives_in_a_batch(cpu, rng, depth, columns):
    weight, bias = normal(rng, depth, columns) / depth**0.5, normal(rng, columns)

    def layer(b, x, residual):
        product = b.apply(ops.FcParam(), x, b.constant(weight, np.float32), b.constant(bias))
        return b.unary("relu", b.add(product, residual))

    model = model_of(layer, x=floats("n", depth), residual=floats("n", columns))
    x, residual = normal(rng, 8, depth), normal(rng, 8, columns)
    [alone] = run(model, cpu(1), x[:1], residual[:1])
    assert_allclose(alone, np.maximum(x.astype(float) @ weight + bias + residual, 0)[:1], atol=2e-5)
    assert_array_equal(run(model, cpu(5), x[:1], residual[:1])[0], alone)
    assert_array_equal(run(model, cpu(1), x, residual)[0][:1], alone)
