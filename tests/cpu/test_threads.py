import time
from pathlib import Path

import numpy as np
import pytest

import lite_core as lite
from lite_core import ops
from lite_core.testing import single_op
from lite_cpu.system import usable_cores
from tests.graphs import floats


def test_more_threads_than_cores_are_not_started():
    assert lite.Context("cpu", threads=1000).device.processor.threads == usable_cores()


@pytest.mark.linux
def test_an_idle_pool_sleeps():
    context = lite.Context("cpu")
    context.device.processor.threads = 3
    lite.Predictor(single_op(ops.SoftmaxParam(), floats(500, 500)), target=context).run(np.ones((500, 500), "f"))

    def states():
        stats = [(task / "stat").read_text() for task in Path("/proc/self/task").iterdir()]
        return [stat.split()[2] for stat in stats if "(lite-cpu)" in stat]

    deadline = time.monotonic() + 20
    while set(states()) != {"S"} and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(states()) >= 2
    assert set(states()) == {"S"}


def test_an_instruction_set_that_is_missing_is_named(monkeypatch):
    monkeypatch.setenv("LITE_CPU_INSTRUCTIONS", "vax")
    with pytest.raises(lite.TargetError, match='not "vax"'):
        lite.Context("cpu")
