"""Outputs that the caller owns."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core import ops
from tests.graphs import floats, model_of

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def double_and_negate(b, x):
    return b.add(x, x), b.reshape(b.unary("negative", x), [-1])


@pytest.fixture
def predictor(target):
    return lite.Predictor(model_of(double_and_negate, x=floats("n", 3)), target=target)


def empty(predictor, *shape):
    return lite.Tensor.empty(shape, "float32", predictor.context)


def test_outputs_go_to_the_callers_tensors_and_arrays(predictor):
    for buffers in ([empty(predictor, 2, 3), empty(predictor, 6)], [np.empty_like(X), lite.Tensor.empty([6])]):
        for x in (X, X + 1):
            results = predictor.run_into(buffers, x)
            assert all(result is buffer for result, buffer in zip(results, buffers, strict=True))
            assert_array_equal(buffers[0], 2 * x)
            assert_array_equal(buffers[1], -x.ravel())


def test_an_output_that_is_left_out_gets_a_new_tensor(predictor):
    for outputs in ({"y1": np.empty(6, np.float32)}, [None, np.empty(6, np.float32)], {}):
        doubled, negated = predictor.run_into(outputs, x=X)
        assert_array_equal(doubled.numpy(), 2 * X)
        assert_array_equal(negated, -X.ravel())


def test_a_later_call_leaves_the_callers_buffer_alone(predictor):
    [kept, _] = predictor.run_into({"y0": empty(predictor, 2, 3)}, X)
    predictor.run(X + 1)
    assert_array_equal(kept, 2 * X)


def test_an_input_may_be_named_outputs():
    predictor = lite.Predictor(model_of(lambda b, x: b.add(x, x), outputs=floats(2, 3)))
    assert_array_equal(predictor.run_into([np.empty_like(X)], outputs=X)[0], 2 * X)


def either(b, x, flag):
    return b.branch(flag, lambda: double_and_negate(b, x), lambda: double_and_negate(b, b.add(x, 1)))


@pytest.mark.parametrize("flag", [True, False])
def test_segments_write_to_the_buffers_with_no_allocation_or_copy(backend, monkeypatch, flag):
    predictor = lite.Predictor(model_of(either, x=floats("n", 3), flag=lite.TensorType(bool, ())), target=backend)
    x, buffers = lite.Tensor.from_numpy(X).to(predictor.context), [empty(predictor, 2, 3), empty(predictor, 6)]
    predictor.run(x, np.bool_(flag))
    for method in ("allocate", "copy", *["write"] * (backend != "cuda")):  # cuda writes its kernels' arguments
        monkeypatch.setattr(predictor.context.device, method, None)
    predictor.run_into(buffers, x, np.bool_(flag))
    assert_array_equal(buffers[1], -X.ravel() - (not flag))


def test_strided_and_misaligned_arrays_are_filled(predictor):
    table, misaligned = np.zeros((6, 2), np.float32), np.zeros(25, np.uint8)[1:].view(np.float32)
    predictor.run_into([table[:, 0].reshape(2, 3), table[:, 1]], X)
    predictor.run_into({"y1": misaligned}, X)
    assert_array_equal(table.T, [2 * X.ravel(), -X.ravel()])
    assert_array_equal(misaligned, -X.ravel())


def test_an_output_may_replace_an_input(target):
    model = model_of(lambda b, x, y: (b.transpose(y, (1, 0)), x), x=floats(3, 3), y=floats(3, 3))
    predictor, square = lite.Predictor(model, target=target), np.arange(9, dtype=np.float32).reshape(3, 3)
    for place in (np.copy, lambda array: lite.Tensor.from_numpy(array).to(predictor.context)):
        x, y = place(square), place(-square)
        predictor.run_into([x, y], x, y)
        assert_array_equal([np.asarray(x), np.asarray(y)], [-square.T, square])
        predictor.run_into([y, x], x, y)
        assert_array_equal([np.asarray(x), np.asarray(y)], [-square.T, square.T])


def test_an_output_may_overlap_part_of_an_input(predictor):
    numbers = np.arange(9, dtype=np.float32)
    _, negated = predictor.run_into({"y0": numbers[3:].reshape(2, 3)}, numbers[:6].reshape(2, 3))
    assert_array_equal(numbers[3:], 2 * X.ravel())
    assert_array_equal(negated, -X.ravel())


def test_inputs_constants_and_repeated_results_are_copied(target):
    model = model_of(lambda b, x: (x, b.constant(X + 5), *[b.add(x, x)] * 3), x=floats(2, 3))
    predictor = lite.Predictor(model, target=target)
    for _ in range(2):
        results = predictor.run_into([*(empty(predictor, 2, 3) for _ in range(4)), None], X)
        for result, expected in zip(results, [X, X + 5, 2 * X, 2 * X, 2 * X], strict=True):
            with result.map() as array:
                assert_array_equal(array, expected)
                array[...] = 0


def test_a_size_that_depends_on_data_must_match(target):
    predictor = lite.Predictor(model_of(lambda b, x: b.apply(ops.NonzeroParam(), x), x=floats("n")), target=target)
    found = np.empty((2, 1), np.int64)
    assert predictor.run_into([found], [0, 1, 1])[0].tolist() == [[1], [2]]
    with pytest.raises(lite.InputError, match=r'int64\[3, 1\], so it cannot go in output "y0", which is int64\[2, 1\]'):
        predictor.run_into([found], [1, 1, 1])


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"y0": np.empty((3, 2), np.float32)}, r'float32\[2, 3\], so it cannot go in output "y0"'),
        ({"y0": np.empty((1, 3), np.float32)}, r"which is float32\[1, 3\]"),
        ({"y0": np.empty((2, 3), np.int32)}, "which is int32"),
        ({"y0": np.empty((2, 3), object)}, "which is object"),
        ({"y0": np.broadcast_to(X, X.shape)}, "is read-only"),
        ({"y0": X.tolist()}, "must be a lite.Tensor or a NumPy array, not list"),
        ({"y0": (shared := np.empty(12, np.float32))[:6].reshape(2, 3), "y1": shared[5:11]}, "share memory"),
        ({"y0": shared[:6].reshape(2, 3), "y1": shared[::2]}, 'output "y0" and output "y1" share memory'),
        ({"z": X}, '"z" is not one of the model\'s outputs, which are "y0", "y1"'),
        ([X], "a list with one for each"),
        (X, "must be a dictionary"),
    ],
)
def test_a_wrong_buffer_is_named(outputs, message):
    with pytest.raises(lite.InputError, match=message):
        lite.Predictor(model_of(double_and_negate, x=floats("n", 3))).run_into(outputs, X)


def test_a_lod_goes_with_its_output():
    b = lite.graph.GraphBuilder()
    x, offsets = b.input(floats("n", 3)), b.input(lite.TensorType("int64", ("m",)))
    ports = [lite.graph.Port("y", b.add(x, x), [offsets]), lite.graph.Port("z", b.unary("negative", x))]
    predictor = lite.Predictor(b.model([lite.graph.Port("x", x, [offsets])], ports))
    y, z = lite.Tensor.empty((2, 3)), np.empty_like(X)
    for lod in ([[0, 0, 2]], [[0, 1, 2]]):
        predictor.run_into([y, z], lite.Tensor.from_numpy(X, lod))
        assert y.lod == lod
    assert_array_equal([y.numpy(), z], [2 * X, -X])
