"""A service gives back the memory of a huge input or a burst, but does not thrash on sizes that alternate."""

import json
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from lite_core.ops import SoftmaxParam
from lite_core.runtime import arenas
from tests import assets, corpus
from tests.graphs import ROOT, floats, model_of

MIB = 1 << 20
SMALL, LARGE = np.ones((4, 256), np.float32), np.ones((4096, 256), np.float32)


class Service:
    """A predictor whose arena is about as large as its input, and a record of the arenas that it was given."""

    def __init__(self, target="cpu"):
        model = model_of(
            lambda b, x: b.apply(SoftmaxParam(axis=0), b.apply(SoftmaxParam(axis=1), x)), x=floats("n", 256)
        )
        self.predictor = lite.Predictor(model, target=target, strict=True)
        self.allocations, self.emptied = [], threading.Event()
        device = self.predictor.context.device
        allocate, empty_cache = device.allocate_arena, device.empty_cache
        self._held = held = weakref.WeakValueDictionary()
        allocations, emptied = self.allocations, self.emptied

        def allocate_arena(nbytes):
            memory = held[len(allocations)] = allocate(nbytes)
            allocations.append(nbytes)
            return memory

        device.allocate_arena, device.empty_cache = allocate_arena, lambda: (empty_cache(), emptied.set())

    def run(self, *inputs):
        return [self.predictor.run(x)[0] for x in inputs][-1]

    def held_bytes(self):
        return sum(memory.nbytes for memory in self._held.values())


def test_one_huge_input_is_forgotten_after_some_ordinary_calls(backend):
    service = Service(backend)
    small, large = service.run(SMALL), service.run(LARGE)
    assert service.held_bytes() >= 4 * MIB
    assert_array_equal(service.run(*[SMALL] * 20), small)
    assert service.held_bytes() < MIB
    assert_array_equal(service.run(LARGE), large)


@pytest.mark.parametrize(("period", "allocations"), [(1, 1), (2, 1), (10, 1), (50, 2), (120, 2), (200, 6)])
def test_a_large_input_keeps_its_arena_if_it_comes_often(period, allocations):
    service = Service()
    service.run(*[LARGE, *[SMALL] * (period - 1)] * 6)
    assert sum(nbytes > MIB for nbytes in service.allocations) == allocations
    service.run(*[SMALL] * 300)
    assert service.held_bytes() < MIB


def test_the_arenas_of_a_burst_are_freed_though_later_inputs_are_as_large():
    service, together = Service(), threading.Barrier(4, timeout=60)
    device = service.predictor.context.device
    allocate = device.allocate_arena
    device.allocate_arena = lambda nbytes: (together.wait(), allocate(nbytes))[1]
    threads = [threading.Thread(target=service.run, args=[LARGE]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    after_burst = service.held_bytes()
    service.run(*[LARGE] * 20)
    assert service.held_bytes() == after_burst / 4 > 0


def test_a_large_arena_is_freed_without_any_further_call(backend, monkeypatch):
    monkeypatch.setattr(arenas, "_MOST_IDLE_BYTES", MIB)
    monkeypatch.setattr(arenas, "_GRACE_SECONDS", 0.05)
    service = Service(backend)
    expected = service.run(LARGE)
    assert service.emptied.wait(60)
    assert service.held_bytes() == 0
    assert_array_equal(service.run(LARGE), expected)


def test_a_waiting_timer_does_not_keep_a_dropped_predictors_arena(monkeypatch):
    monkeypatch.setattr(arenas, "_MOST_IDLE_BYTES", MIB)
    service = Service()
    service.run(LARGE)
    del service.predictor
    assert service.held_bytes() == 0


def test_workspaces_may_be_freed_while_other_threads_compute(rng):
    predictor = lite.load(corpus.path("resnet_pir"), threads=2)
    x, results = rng.normal(size=(1, 3, 64, 64)).astype(np.float32), []
    threads = [threading.Thread(target=lambda: results.extend(predictor.run(x) for _ in range(20))) for _ in range(2)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        predictor.context.device.empty_cache()
    assert_array_equal(results, [predictor.run(x)] * 40)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("peak", ["one huge image", "a burst"])
def test_the_system_gets_the_memory_back(peak):
    command = [sys.executable, "-m", "benchmarks.scaling_memory", "service", assets.ocr_model("det"), "cpu", peak]
    resident = json.loads(subprocess.check_output([*command, "30 calls"], cwd=ROOT))
    assert resident["in the end"] - resident["before"] < (resident["just after"] - resident["before"]) / 5
