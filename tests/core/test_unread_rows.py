"""Rows that no slice or gather reads are not computed, and the answer stays the same."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from lite_core import ops
from tests.graphs import floats, graph_of, model_of

WIDTH = 8


def weights(b, *shape):
    return b.constant(np.random.default_rng(shape).normal(size=shape) / 3, np.float32)


def dense(b, x, width=WIDTH):
    return b.linear(x, weights(b, x.shape[-1], width))


def encoder_layer(b, x, mask):
    """As PyTorch writes it: the sequence axis first, and merged with the batch for the output projection."""
    batch, length, _ = x.shape
    parts = b.split(dense(b, b.transpose(x, (1, 0, 2)), 3 * WIDTH), 2, [WIDTH] * 3)
    q, k, v = (b.transpose(b.reshape(part, (length, batch, 2, 4)), (1, 2, 0, 3)) for part in parts)
    heads = b.matmul(b.apply(ops.SoftmaxParam(), b.add(b.matmul(q, k, transpose_y=True), mask)), v)
    mixed = dense(b, b.reshape(b.transpose(heads, (2, 0, 1, 3)), (length * batch, WIDTH)))
    x = b.add(x, b.transpose(b.reshape(mixed, (length, batch, WIDTH)), (1, 0, 2)))
    x = b.apply(ops.LayerNormParam(), x, weights(b, WIDTH))
    return b.add(x, dense(b, b.unary("gelu", dense(b, x, 16))))


def assert_unchanged(predictor, model, *inputs):
    expected = lite.Predictor(model, target="host", optimize=False).run(*inputs)
    for result, answer in zip(predictor.run(*inputs), expected, strict=True):
        assert_allclose(result, answer, rtol=1e-4, atol=1e-5, strict=True)


def product_sizes(predictor):
    return [node.output.type.size for node in graph_of(predictor).nodes if node.op in ("fc", "matmul", "attention")]


SELECTIONS = {
    "first": lambda b, x: b.narrow(x, 1, 0, 1),
    "last": lambda b, x: b.slice(x, 1, -1, None),
    "backwards in steps": lambda b, x: b.slice(x, 1, None, None, -3),
    "gathered": lambda b, x: b.gather(x, b.constant(np.int64([[-1], [0], [-1]])), 1),
}


@pytest.mark.parametrize("selection", SELECTIONS)
def test_a_last_layer_computes_only_the_tokens_that_are_read(rng, selection):
    model = model_of(
        lambda b, x, mask: SELECTIONS[selection](b, encoder_layer(b, x, mask)),
        x=floats("batch", "length", WIDTH),
        mask=floats("batch", 1, "length", "length"),
    )
    predictor = lite.Predictor(model, target="host")
    read = graph_of(predictor).outputs[0].type.size
    assert product_sizes(predictor)[1:] == [read, read, 2 * read, read]
    for batch, length in [(2, 7), (3, 5), (1, 1), (0, 4)]:
        x, mask = (rng.standard_normal(s, np.float32) for s in [(batch, length, WIDTH), (batch, 1, length, length)])
        assert_unchanged(predictor, model, x, mask)


def test_a_classifier_gives_the_same_answer_on_every_target(backend, rng):
    model = model_of(
        lambda b, x, mask: dense(b, b.narrow(encoder_layer(b, x, mask), 1, 0, 1)),
        x=floats("batch", "length", WIDTH),
        mask=floats("batch", 1, 1, "length"),
    )
    predictor = lite.Predictor(model, target=backend, strict=True)
    for batch, length in [(2, 7), (1, 1)]:
        x, mask = (rng.standard_normal(s, np.float32) for s in [(batch, length, WIDTH), (batch, 1, 1, length)])
        assert_unchanged(predictor, model, x, mask)


def test_an_open_axis_of_another_operand_may_still_broadcast(rng):
    def network(b, x, y):
        return b.narrow(b.add(dense(b, x), b.unary("tanh", y)), 0, 3, 1)

    model = model_of(network, x=floats(6, WIDTH), y=floats("rows", WIDTH))
    predictor, x = lite.Predictor(model, target="host"), rng.standard_normal((6, WIDTH), np.float32)
    assert product_sizes(predictor) == [WIDTH]
    for rows in (1, 6):
        assert_unchanged(predictor, model, x, rng.standard_normal((rows, WIDTH), np.float32))


def test_an_index_that_comes_with_the_call_is_still_checked(rng):
    model = model_of(
        lambda b, x, i: b.gather(dense(b, x), b.add(i, 1)), x=floats(9, WIDTH), i=lite.TensorType(np.int64, ())
    )
    predictor, x = lite.Predictor(model, target="host"), rng.standard_normal((9, WIDTH), np.float32)
    assert product_sizes(predictor) == [WIDTH]
    assert_unchanged(predictor, model, x, np.array(-3))
    with pytest.raises(lite.InputError, match="index 9 is out of range for an axis of 9"):
        predictor.run(x, np.array(8))


ROW_BY_ROW = {
    "a softmax along the rows": lambda b, y: b.apply(ops.SoftmaxParam(-1), y),
    "a mean of each row": lambda b, y: b.sub(y, b.reduce("mean", y, [1], keep_dims=True)),
    "an operand for each row": lambda b, y: b.unary("tanh", b.add(b.unary("tanh", y), weights(b, WIDTH, 1))),
    "an operand for each column": lambda b, y: b.add(b.unary("tanh", y), weights(b, WIDTH)),
    "two transposes": lambda b, y: b.transpose(b.unary("tanh", b.transpose(y, (1, 0))), (1, 0)),
    "a split of the columns": lambda b, y: b.reshape(y, (WIDTH, 2, 4)),
}
MIXING = {
    "a softmax down the columns": lambda b, y: b.apply(ops.SoftmaxParam(0), y),
    "a mean of each column": lambda b, y: b.sub(y, b.reduce("mean", y, [0], keep_dims=True)),
    "a running sum": lambda b, y: b.apply(ops.CumsumParam(0), y),
    "a transpose": lambda b, y: b.transpose(y, (1, 0)),
    "a sum with the transpose": lambda b, y: b.add(y, b.transpose(y, (1, 0))),
    "a reshape across rows": lambda b, y: b.reshape(y, (16, 4)),
    "a norm down the columns": lambda b, y: b.transpose(b.apply(ops.LayerNormParam(), b.transpose(y, (1, 0))), (1, 0)),
    "a product with itself": lambda b, y: b.matmul(y, y),
    "a product with its transpose": lambda b, y: b.matmul(y, y, transpose_x=True),
    "a dynamic quantisation": lambda b, y: b.mul(y, b.apply_all(ops.QuantisationRangeParam(), y)[0]),
}


@pytest.mark.parametrize("name", [*ROW_BY_ROW, *MIXING])
def test_a_product_keeps_all_its_rows_only_if_a_later_op_mixes_them(rng, name):
    between = (ROW_BY_ROW | MIXING)[name]
    model = model_of(lambda b, x: b.narrow(between(b, dense(b, x)), 0, 3, 2), x=floats(WIDTH, WIDTH))
    predictor = lite.Predictor(model, target="host")
    assert product_sizes(predictor)[0] == (WIDTH if name in MIXING else 2) * WIDTH
    assert_unchanged(predictor, model, rng.standard_normal((WIDTH, WIDTH), np.float32))


@pytest.mark.parametrize(
    "readers",
    [
        lambda b, y: (b.narrow(y, 0, 0, 1), y),
        lambda b, y: (b.narrow(y, 0, 0, 1), b.narrow(y, 0, 1, 1)),
        lambda b, y: b.narrow(y, 0, 1, 7),
        lambda b, y: b.apply(ops.SliceParam((1, 2), (1, 1), (1, 3)), y),
    ],
    ids=["another reader", "two slices", "most of the rows", "two axes"],
)
def test_other_readers_leave_a_product_whole(rng, readers):
    model = model_of(lambda b, x: readers(b, dense(b, x)), x=floats(WIDTH, WIDTH))
    predictor = lite.Predictor(model, target="host")
    assert product_sizes(predictor) == [WIDTH * WIDTH]
    assert_unchanged(predictor, model, rng.standard_normal((WIDTH, WIDTH), np.float32))
