"""`Predictor.memory`, judged by tracemalloc."""

import gc
import tracemalloc

import numpy as np
import pytest

import lite_core as lite
from tests.graphs import DIGITS
from tests.memory import traced
from tests.onnx.graphs import parsed, saved

MODELS = {
    "packed": ("(float[n,256] x) => (float y) { y = MatMul(x, w) }", {"w": (256, 256)}),
    "tied": ("(int64[n] i) => (float y) { e = Gather(w, i) t = Transpose(w) y = MatMul(e, t) }", {"w": (300, 256)}),
    "winograd": ("(float[n,32,h,w] x) => (float y) { y = Conv(x, k, b) }", {"k": (32, 32, 3, 3), "b": (32,)}),
    "kept by the reader": (
        "(float[n,m,256] x) => (float y) { s = Squeeze(x) v = Add(w, w) y = MatMul(s, v) }",
        {"w": (256, 256)},
    ),
}


def array_bytes():
    gc.collect()
    only_arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([only_arrays]).traces)


@pytest.fixture
def path_of(tmp_path, rng):
    def path_of(name):
        text, shapes = MODELS[name]
        return saved(parsed(text, **{k: rng.standard_normal(s, np.float32) for k, s in shapes.items()}), tmp_path)

    return path_of


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("target", ["host", "cpu"])
def test_weights_are_the_bytes_that_stay_allocated(path_of, name, target):
    path = path_of(name)
    with traced():
        predictor = lite.load(path, target=target)
        assert predictor.memory.weights == pytest.approx(array_bytes(), abs=2000)


def test_a_weight_is_counted_once_on_every_target(path_of, target):
    predictor = lite.load(path_of("packed"), target=target)
    predictor.warm_up()
    assert predictor.memory.weights == pytest.approx(4 * 256 * 256, rel=0.02)


def test_variants_count_a_shared_weight_once(path_of):
    predictor = lite.load(path_of("kept by the reader"))
    before = predictor.memory.weights
    predictor.run(np.ones((1, 3, 256), np.float32))
    assert predictor.memory.weights == pytest.approx(before, abs=2000)


def test_what_a_third_partys_kernel_keeps_is_counted(register):
    class Softmax(lite.NumpyKernel, op="softmax", place=lite.Place("cpu", "float32"), priority=10):
        def prepare(self):
            self.tables = {"exp": np.ones(10**6, np.uint8)[1:]}

    before = lite.load(DIGITS).memory.weights
    register(lite_kernels=lambda target: [Softmax])
    assert lite.load(DIGITS).memory.weights - before == 10**6


def test_arenas_grow_with_the_input(backend, tmp_path):
    text = "(float[n,256] x) => (float y) { z = Softmax(x) y = Softmax<axis=0>(z) }"
    predictor = lite.load(saved(parsed(text), tmp_path), target=backend)
    assert predictor.memory.arenas == 0
    for rows in (8, 512):
        predictor.run(np.ones((rows, 256), np.float32))
        assert 1024 * rows <= predictor.memory.arenas <= 2 * 1024 * rows
