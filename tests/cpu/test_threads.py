import os
import time
from pathlib import Path

import numpy as np
import pytest

import lite_core as lite
from lite_core import ops
from lite_core.testing import single_op
from lite_cpu.processor import usable_cores
from tests.graphs import floats

CGROUPS = {
    "version 2": ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
    "version 1": (
        "2:cpu,cpuacct:/a",
        {"cpu,cpuacct/cpu.cfs_quota_us": "5000", "cpu,cpuacct/cpu.cfs_period_us": "10000"},
        1,
    ),
    "no quota": ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
}


@pytest.mark.parametrize("name", CGROUPS)
def test_the_default_follows_affinity_and_the_containers_quota(name, tmp_path, monkeypatch):
    membership, files, expected = CGROUPS[name]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    for path, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert usable_cores(tmp_path) == expected


def test_more_threads_than_cores_are_not_started():
    assert lite.Context("cpu", threads=1000).device.threads == usable_cores()


def test_an_idle_pool_sleeps():
    context = lite.Context("cpu")
    context.device.threads = 3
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
