"""A long life: threads, forks, spawned workers, and memory that stays level."""

import concurrent.futures
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from tests import corpus
from tests.graphs import ROOT

MODEL = corpus.path("resnet_pir")


def image(rng, height, width):
    return rng.normal(size=(1, 3, height, width)).astype(np.float32)


def test_eight_threads_with_different_shapes_get_the_serial_results(target, rng):
    images = [image(rng, *rng.integers(32, 64, 2)) for _ in range(32)]
    serial = lite.load(MODEL, target=target)
    shared = lite.load(MODEL, target=target)  # fresh, so that the threads also race to record
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(shared.run, images * 2))
    for x, [y] in zip(images * 2, results):
        assert_allclose(y, serial.run(x)[0], rtol=0, atol=1e-5)


def in_forked_child(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child():
        try:
            sender.send(function())
        except Exception as error:
            sender.send(error)

    process = context.Process(target=child, daemon=True)
    process.start()
    try:
        assert receiver.poll(60), "the child hangs"
        return receiver.recv()
    finally:
        process.kill()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork_cpu_works_and_a_gpu_target_raises(backend, rng):
    predictor, x = lite.load(MODEL, target=backend, threads=2), image(rng, 96, 96)
    [y] = predictor.run(x)
    outcome = in_forked_child(lambda: predictor.run(x))
    if backend == "cpu":
        assert_array_equal(outcome[0], y)
    else:
        assert isinstance(outcome, lite.TargetError) and "fork" in str(outcome)
    assert_array_equal(predictor.run(x)[0], y)


def test_a_spawned_worker_runs_a_pickled_predictor(backend, rng):
    predictor, x = lite.load(MODEL, target=backend), image(rng, 40, 40)
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_array_equal(pool.submit(predictor.run, x).result(120)[0], predictor.run(x)[0])


MEASURE = """
import itertools, random, sys
import numpy as np
import lite_core as lite

def resident():
    return int(open("/proc/self/statm").read().split()[1])

def load_and_run():
    predictor = lite.load(sys.argv[1], target=sys.argv[2])
    predictor.run(np.ones((1, 3, 64, 64), np.float32))
    return predictor

predictor = load_and_run()
level = resident()
if sys.argv[3] == "shapes":
    for shape in random.Random(0).sample(list(itertools.product(range(32, 65), repeat=2)), 1000):
        predictor.run(np.ones((1, 3, *shape), np.float32))
else:
    for _ in range(200):
        predictor = load_and_run()
print(resident() / level)
"""


@pytest.mark.slow
@pytest.mark.parametrize("life", ["shapes", "loads"])
def test_memory_stays_level_over_1000_shapes_and_200_loads(backend, life):
    growth = subprocess.check_output([sys.executable, "-c", MEASURE, MODEL, backend, life], cwd=ROOT)
    assert float(growth) < 1.1
