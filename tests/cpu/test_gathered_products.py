"""A product and the `take_along_axis` of its columns, as one op."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core import ops
from tests.cpu.checks import assert_matches_host, normal, ops_of, run
from tests.graphs import floats, model_of


def model_for(network, *arrays):
    return model_of(network, **{name: lite.TensorType(x.dtype, x.shape) for name, x in zip("xyi", arrays)})


def picked(b, x, y, index, axis=-1, **flags):
    return b.apply(ops.TakeAlongAxisParam(axis), b.matmul(x, y, **flags), index)


def distances(rows, count):
    return np.subtract.outer(np.arange(rows), np.arange(count))


INDICES = {
    "falling": lambda rng: 70 + distances(53, 37),
    "rising": lambda rng: 70 - distances(53, 37).astype(np.int32),
    "clipped": lambda rng: np.clip(140 + distances(53, 37), 0, 149),
    "past zero": lambda rng: distances(53, 37),
    "random": lambda rng: rng.integers(-150, 150, (2, 3, 53, 37)),
    "one column": lambda rng: np.full((53, 1), 149),
}


@pytest.mark.parametrize("transpose_y", [False, True])
@pytest.mark.parametrize("kind", INDICES)
def test_each_row_gets_the_columns_that_its_index_names(cpu, rng, kind, transpose_y):
    x, y, index = normal(rng, 2, 3, 53, 19), normal(rng, 3, 19, 150), INDICES[kind](rng)
    shape, inputs = (2, 3, *index.shape[-2:]), (x, y.mT.copy() if transpose_y else y, index)
    model = model_for(lambda b, x, y, i: picked(b, x, y, b.expand(i, shape), transpose_y=transpose_y), *inputs)
    assert set(ops_of(model)) <= {"gathered_matmul", "reshape"}
    [result] = run(model, cpu(1), *inputs)
    assert_allclose(result, np.take_along_axis(x.astype(float) @ y, np.broadcast_to(index, shape), -1), atol=1e-5)
    assert_array_equal(run(model, cpu(5), *inputs)[0], result)


def test_a_table_that_is_repeated_for_the_batch_is_read_in_place(cpu, rng):
    table = normal(rng, 3, 40, 8)

    def network(b, x):
        batch, _, length, _ = x.shape
        positions = b.arange(length)
        index = b.clip(b.add(b.sub(b.unsqueeze(positions, [1]), positions), 20), 0, 39)
        x, y = b.reshape(x, (batch * 3, length, 8)), b.tile(b.constant(table), (batch, 1, 1))
        return picked(b, x, y, b.expand(index, (batch * 3, length, length)), transpose_y=True)

    model = model_of(network, x=floats("batch", 3, "length", 8))
    assert "gathered_matmul" in ops_of(model) and "expand" not in ops_of(model)
    for batch, length in [(2, 30), (1, 1), (3, 7), (0, 4), (2, 0)]:
        assert_matches_host(model, cpu(), normal(rng, batch, 3, length, 8))


@pytest.mark.parametrize("repeated", [(2, 1), (1, 2), (2, 3, 1), (2, 1, 3)])
def test_operands_may_be_repeated_along_any_batch_axes(rng, repeated):
    batch = tuple(2 if size == 1 else size for size in repeated)
    count = int(np.prod(batch))
    inputs = normal(rng, count, 5, 4), normal(rng, *repeated, 4, 9), rng.integers(9, size=(*repeated[::-1], 5, 6))

    def network(b, x, y, index):
        y = b.reshape(b.expand(y, (*batch, 4, 9)), (count, 4, 9))
        return picked(b, x, y, b.reshape(b.expand(index, (*batch[::-1], 5, 6)), (count, 5, 6)))

    assert_matches_host(model_for(network, *inputs), lite.Context("cpu"), *inputs)


def test_a_nan_in_a_column_reaches_only_the_rows_that_pick_it(cpu, rng):
    x, y, index = normal(rng, 30, 5), normal(rng, 5, 70), 35 + distances(30, 30)
    y[2, 10] = np.nan
    assert_array_equal(np.isnan(run(model_for(picked, x, y, index), cpu(), x, y, index)[0]), index == 10)


@pytest.mark.parametrize("wrong", [9, -10, 2**32 + 1])
def test_an_index_out_of_range_is_refused(rng, wrong):
    inputs = normal(rng, 2, 4), normal(rng, 4, 9), np.int64([[0, 1], [wrong, 2]])
    with pytest.raises(lite.InputError, match=f"index {wrong} is out of range for an axis of 9"):
        run(model_for(picked, *inputs), lite.Context("cpu"), *inputs)


NEAR_MISSES = {
    "along the rows": lambda b, x, y, i: picked(b, x, y, i, axis=0),
    "of fewer rows": lambda b, x, y, i: picked(b, x, y, b.narrow(i, 0, 0, 3)),
    "of a transposed left operand": lambda b, x, y, i: picked(b, x, y, i, transpose_x=True),
    "of a product that is an output": lambda b, x, y, i: (
        p := b.matmul(x, y),
        b.apply(ops.TakeAlongAxisParam(1), p, i),
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_another_take_stays_apart_from_its_product(rng, name):
    inputs = normal(rng, 6, 6), normal(rng, 6, 6), rng.integers(6, size=(6, 6))
    model = model_for(NEAR_MISSES[name], *inputs)
    assert "gathered_matmul" not in ops_of(model)
    assert_matches_host(model, lite.Context("cpu"), *inputs)
