"""Sizes that depend on data, branches, loops and tensor arrays."""

import _thread
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from lite_core import ops
from tests.graphs import floats, model_of, ops_of

COUNT = lite.TensorType("int64", ())


def test_shape_arithmetic_launches_nothing(target):
    def halve_rows(b, x):
        rows = b.div(b.narrow(b.sizes(x.shape, np.int32), 0, 0, 1), 2)
        return b.unary("tanh", b.reshape(x, b.dims(b.concat([rows, b.constant([8], np.int32)], 0))))

    predictor = lite.Predictor(model_of(halve_rows, x=floats("n", 4)), target=target, strict=True)
    assert sorted(ops_of(predictor)) == ["reshape", "tanh"]
    assert [predictor.run(np.ones((n, 4), np.float32))[0].shape for n in (2, 6)] == [(1, 8), (3, 8)]
    with pytest.raises(lite.ShapeError, match=r"cannot reshape \[3, 4\] to \[1, 8\]"):
        predictor.run(np.ones((3, 4), np.float32))


def test_a_size_given_as_data_is_read_on_every_call(target):
    model = model_of(lambda b, x, k: b.mul(b.slice(x, 0, None, b.dims(k)[0]), 2), x=floats("n"), k=COUNT)
    predictor, x = lite.Predictor(model, target=target, strict=True), np.arange(5, dtype=np.float32)
    for k in (2, 4, -2, 0, 99, 2):
        assert predictor.run(x, np.int64(k))[0].tolist() == (2 * x[:k]).tolist()


def test_ops_after_a_data_dependent_size_stay_on_the_target(target):
    def positive_roots(b, x):
        found = b.reshape(b.apply(ops.NonzeroParam(), b.binary("greater_than", x, 0)), [-1])
        return b.unary("sqrt", b.gather(x, found))

    predictor = lite.Predictor(model_of(positive_roots, x=floats("n")), target=target)
    assert {placed.target for placed in predictor.placement if placed.op == "sqrt"} == {target}
    for x, roots in [([4, -1, 9], [2, 3]), ([-4, -1, -9], []), ([1, 1, 1], [1, 1, 1])]:
        assert_allclose(predictor.run(np.float32(x))[0], roots, rtol=1e-6)


def test_branches_may_give_different_sizes_and_only_the_taken_one_is_checked(target):
    def choose(b, x, flag):
        return b.branch(flag, lambda: [b.concat([x, x], 0)], lambda: [b.reduce("sum", b.reshape(x, (2, -1)), [1])])

    predictor = lite.Predictor(
        model_of(choose, x=floats("n"), flag=lite.TensorType(bool, ())), target=target, strict=True
    )
    assert predictor.run(np.float32([1, 2, 3]), np.True_)[0].tolist() == [1, 2, 3, 1, 2, 3]
    assert predictor.run(np.float32([1, 2, 3, 4]), np.False_)[0].tolist() == [3, 7]


def counting_loop(b, count, values, body):
    def step(i, *values):
        following = b.add(i, 1)
        return b.binary("less_than", following, count), following, *body(i, *values)

    return b.loop(b.binary("greater_than", count, 0), [b.constant(np.int64(0)), *values], step)[1:]


def test_a_loop_value_may_grow(target):
    def grow(b, x, count):
        return counting_loop(b, count, [x], lambda i, y: [b.concat([y, b.mul(b.slice(y, 0, -1, None), 2)], 0)])

    predictor = lite.Predictor(model_of(grow, x=floats(1), count=COUNT), target=target, strict=True)
    for count in (3, 0, 5):
        assert predictor.run(np.float32([1]), np.int64(count))[0].tolist() == [2**i for i in range(count + 1)]


def test_a_loop_writes_an_array_that_is_stacked_afterwards(target):
    def multiples(b, x, count):
        def write(i, array):
            return [b.apply(ops.WriteToArrayParam(), b.mul(x, b.cast(i, np.float32)), i, array)]

        [array] = counting_loop(b, count, [b.apply(ops.CreateArrayParam(np.float32))], write)
        return b.apply(ops.ArrayToTensorParam(stack=True), array)

    predictor = lite.Predictor(model_of(multiples, x=floats("n"), count=COUNT), target=target, strict=True)
    assert predictor.run(np.float32([1, 2]), np.int64(3))[0].tolist() == [[0, 0], [1, 2], [2, 4]]
    with pytest.raises(lite.InputError, match="the array is empty"):
        predictor.run(np.float32([1, 2]), np.int64(0))


def adding_loop(target):
    model = model_of(lambda b, x, n: counting_loop(b, n, [x], lambda i, y: [b.add(y, 1)]), x=floats(1), n=COUNT)
    return lite.Predictor(model, target=target)


def test_a_loop_beyond_the_limit_is_refused(target, monkeypatch):
    monkeypatch.setattr(lite.limits, "loop_steps", 20)
    predictor = adding_loop(target)
    with pytest.raises(lite.LimitError, match="still looping after 21 steps"):
        predictor.run(np.float32([0]), np.int64(22))
    assert predictor.run(np.float32([0]), np.int64(21))[0] == 21


def test_a_loop_as_long_as_its_input_is_within_the_limit(monkeypatch):
    def running_sums(b, x):
        def write(i, total, array):
            total = b.add(total, b.gather(x, i))
            return total, b.apply(ops.WriteToArrayParam(), total, i, array)

        start = [b.constant(np.float32(0)), b.apply(ops.CreateArrayParam(np.float32))]
        _, array = counting_loop(b, b.operand(x.shape[0], np.int64), start, write)
        return b.apply(ops.ArrayToTensorParam(stack=True), array)

    monkeypatch.setattr(lite.limits, "loop_steps", 20)
    x = np.arange(100, dtype=np.float32)
    assert lite.Predictor(model_of(running_sums, x=floats("n"))).run(x)[0].tolist() == x.cumsum().tolist()


def test_two_appends_to_one_array_give_two_arrays():
    def append_twice(b, x):
        write, slots = ops.WriteToArrayParam(), [b.constant(np.int64(i)) for i in range(2)]
        first = b.apply(write, x, slots[0])
        arrays = [b.apply(write, b.mul(x, factor), slots[1], first) for factor in (2, 3)]
        return tuple(b.apply(ops.ArrayToTensorParam(), array) for array in (*arrays, first))

    outputs = lite.Predictor(model_of(append_twice, x=floats(1))).run([1])
    assert [y.tolist() for y in outputs] == [[1, 2], [1, 3], [1]]


def test_a_running_loop_answers_ctrl_c(target, monkeypatch):
    monkeypatch.setattr(lite.limits, "loop_steps", 2**62)
    predictor = adding_loop(target)
    predictor.run(np.float32([0]), np.int64(1))
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, _thread.interrupt_main).start()
            predictor.run(np.float32([0]), np.int64(10**6))
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert predictor.run(np.float32([0]), np.int64(3))[0] == 3


def test_nesting_beyond_the_limit_is_refused():
    def nest(b, flag):
        return b.branch(flag, lambda: nest(b, flag), lambda: [flag])

    with pytest.raises(lite.LimitError, match=r"limits\.nesting"):
        model_of(nest, flag=lite.TensorType(bool, ()))


def test_every_version_of_an_array_keeps_its_slots(rng):
    lists = [[0]]

    def edit_at_random(b, x):
        arrays = [b.apply(ops.WriteToArrayParam(), x, b.constant(0))]
        for number in range(1, 80):
            source = rng.choice([-1, rng.integers(len(arrays))], p=[0.7, 0.3])
            array, slots, value = arrays[source], lists[source].copy(), b.add(x, number)
            position, kind = int(rng.integers(len(slots))), int(rng.integers(2 + (len(slots) > 1)))
            slots[position : position + (kind != 1)] = [number] * (kind != 2)
            if kind == 0:
                arrays.append(b.apply(ops.WriteToArrayParam(), value, b.constant(position), array))
            else:
                arrays.append(b.apply(ops.SpliceArrayParam(), array, b.constant(position), *[value] * (kind == 1)))
            lists.append(slots)
        return tuple(b.apply(ops.ArrayToTensorParam(), array) for array in arrays)

    outputs = lite.Predictor(model_of(edit_at_random, x=floats(1)), target="host").run([0])
    assert [y.tolist() for y in outputs] == lists


def test_a_cancel_scope_stops_a_replayed_loop_that_launches_nothing(monkeypatch):
    monkeypatch.setattr(lite.limits, "loop_steps", 2**62)
    model = model_of(
        lambda b, x, y: b.loop(b.constant(True), [x, y], lambda p, q: [b.constant(True), q, p]), x=COUNT, y=COUNT
    )
    with pytest.raises(lite.CancelledError), lite.CancelScope(timeout=0.05):
        lite.Predictor(model).run(1, 2)
