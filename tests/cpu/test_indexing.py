"""Gathers, scatters and transposes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core import ops
from tests.cpu.checks import DTYPES, assert_matches_host, awkward, normal, ops_of, run, run_op
from tests.graphs import floats, model_of

COMBINERS = {"none": lambda _, new: new, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def with_threads(threads):
    context = lite.Context("cpu")
    context.device.processor.threads = threads
    return context


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "float16"])
def test_scatters_apply_updates_one_after_the_other(rng, dtype):
    x, index, updates = awkward(rng, dtype, 7, 19), rng.integers(-7, 7, (12, 1)), awkward(rng, dtype, 12, 19)

    def network(b, *inputs):
        return [b.apply(ops.ScatterNdParam(reduction), *inputs) for reduction in COMBINERS]

    kinds = {name: lite.TensorType(array.dtype, array.shape) for name, array in zip("xiu", (x, index, updates))}
    for result, combine in zip(run(model_of(network, **kinds), with_threads(1), x, index, updates), COMBINERS.values()):
        expected = x.copy()
        with np.errstate(all="ignore"):
            for [row], update in zip(index, updates):
                expected[row] = combine(expected[row], update)
        assert_array_equal(result, expected)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(
    ("axis", "shape", "index_shape"),
    [(0, (9, 70), (400, 67)), (1, (50, 9), (47, 300)), (-2, (3, 5, 40), (2, 200, 33)), (0, (9,), (9000,))],
)
def test_threads_keep_the_order_of_updates_along_an_axis(rng, reduction, axis, shape, index_shape):
    index = rng.integers(-shape[axis], shape[axis], index_shape, np.int32)
    inputs, param = (normal(rng, *shape), index, normal(rng, *index_shape)), ops.PutAlongAxisParam(axis, reduction)
    assert_array_equal(run_op(param, with_threads(5), *inputs)[0], param.reference(*inputs))


@pytest.mark.parametrize(("index_shape", "run_shape"), [((30, 70, 2), (40,)), ((900, 3), ()), ((0, 1), (6, 40))])
def test_threads_keep_the_order_of_updates_at_coordinates(rng, index_shape, run_shape):
    inputs = normal(rng, 5, 6, 40), rng.integers(-5, 5, index_shape), normal(rng, *index_shape[:-1], *run_shape)
    param = ops.ScatterNdParam("add")
    assert_array_equal(run_op(param, with_threads(5), *inputs)[0], param.reference(*inputs))


@pytest.mark.parametrize("index", [5, -6, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize(
    "param",
    [ops.PutAlongAxisParam(), ops.ScatterNdParam("add"), ops.TakeAlongAxisParam(), ops.GatherParam()],
    ids=lambda param: param.op,
)
def test_an_index_out_of_range_is_named(param, index):
    indices = np.array([3, 4, index]).reshape((3, 1) if param.op == "scatter_nd" else 3)
    updates = [np.ones(3)] if hasattr(param, "reduction") else []
    with pytest.raises(lite.InputError, match=f"index {index} is out of range for an axis of 5"):
        run_op(param, with_threads(1), np.zeros(5), indices, *updates)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_an_image_is_padded_in_one_pass(rng, mode, dtype):
    model = model_of(lambda b, x: b.pad(x, (0, 2, 3), (0, 9, 1), mode), x=lite.TensorType(dtype, ("n", "h", "w")))
    assert ops_of(model).count("gather_pair") == 1
    for shape in [(3, 5, 4), (1, 2, 30000), (40, 30, 31)]:
        x = awkward(rng, dtype, *shape)
        assert_array_equal(run(model, with_threads(5), x)[0], np.pad(x, [(0, 0), (2, 9), (3, 1)], mode))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize(("before", "after"), [(3, 9), (0, 2)])
def test_a_long_row_is_padded_with_an_index_for_its_ends_alone(rng, mode, before, after):
    model = model_of(lambda b, x: b.pad(x, (0, 0, before), (0, 0, after), mode), x=floats("n", 1, "length"))
    assert ops_of(model)[-1] == "concat"
    for shape in [(2, 1, 5000), (1, 1, 2), (1, 1, 1)]:
        x = normal(rng, *shape)
        assert_array_equal(run(model, with_threads(1), x)[0], np.pad(x, [(0, 0), (0, 0), (before, after)], mode))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_elements_are_taken_along_either_axis_from_either_end(rng, dtype, axis):
    x, index = awkward(rng, dtype, 70, 70), rng.integers(-70, 70, (70, 70))
    assert_array_equal(
        run_op(ops.TakeAlongAxisParam(axis), with_threads(3), x, index)[0], np.take_along_axis(x, index, axis)
    )


@pytest.mark.parametrize(
    ("axes", "index_shape", "is_paired"),
    [((2, 1), (4,), True), ((0, 2), (4,), False), ((1, 1), (4,), False), ((2, 1), (2, 2), False), ((1, 2), (), False)],
)
def test_only_vectors_on_neighbouring_axes_are_paired(rng, axes, index_shape, is_paired):
    def network(b, x):
        for axis in axes:
            x = b.gather(x, b.constant(rng.integers(-4, 4, index_shape)), axis)
        return x

    model = model_of(network, x=floats(5, 6, 7, 8))
    assert ("gather_pair" in ops_of(model)) == is_paired
    assert_matches_host(model, with_threads(1), normal(rng, 5, 6, 7, 8), tolerance=0)


@pytest.mark.parametrize(("dtype", "width"), [(np.uint8, 1), (np.uint8, 3), (np.int64, 1), (np.float32, 4)])
@pytest.mark.parametrize("count", [33, 20000])
def test_short_rows_are_gathered_from_scattered_places(rng, dtype, width, count):
    x, index = rng.integers(0, 200, (50, width)).astype(dtype), rng.integers(-50, 50, count)
    kinds = {"x": lite.TensorType(dtype, x.shape), "index": lite.TensorType(np.int64, index.shape)}
    predictor = lite.Predictor(model_of(lambda b, x, index: b.gather(x, index), **kinds), threads=2, strict=True)
    assert_array_equal(predictor.run([x, index])[0], x[index], strict=True)
    for index[-1] in (50, -51):
        with pytest.raises(lite.InputError, match=f"index {index[-1]} is out of range"):
            predictor.run([x, index])


def test_consecutive_indices_may_pass_from_the_end_to_the_start(rng):
    x, index = normal(rng, 3, 700), np.concatenate([np.arange(-700, 700), rng.integers(-700, 700, 1500)])
    assert_array_equal(run_op(ops.GatherParam(1), with_threads(1), x, index)[0], x[:, index])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
def test_transposes_of_every_width(cpu, rng, dtype):
    shapes, x = (
        [(3, 2, 4760), (2, 4760, 3), (3, 70, 136), (2, 3, 4760), (17, 840, 2), (2, 595, 24), (48, 17, 35)],
        awkward(rng, dtype, 28560),
    )

    def network(b, x):
        return [b.transpose(b.reshape(x, shape), perm) for shape in shapes for perm in [(0, 2, 1), (1, 0, 2)]]

    assert_matches_host(model_of(network, x=lite.TensorType(dtype, x.shape)), cpu(), x, tolerance=0)
