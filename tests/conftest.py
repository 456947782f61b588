"""Fixtures for every suite."""

import functools
import os
import types

import numpy as np
import pytest

import lite_core as lite

# PoCL would otherwise compile each kernel again for each size of launch, which takes a third of the OpenCL tests' time.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")

_SLOW = pytest.mark.slow
BACKENDS = ["cpu", "opencl", pytest.param("cuda", marks=pytest.mark.gpu)]


@functools.cache
def _problem(name):
    try:
        lite.Context(name)
    except lite.TargetError as error:
        return str(error)
    return None


def usable(name):
    """Only CUDA needs hardware; the others must work wherever the tests run."""
    if name == "cuda" and _problem(name):
        pytest.skip(f"needs a GPU: {_problem(name)}")
    return name


@pytest.fixture(params=["host", *BACKENDS])
def target(request):
    """Each target, `host` included."""
    return usable(request.param)


@pytest.fixture(params=[pytest.param("host", marks=_SLOW), "cpu", pytest.param("opencl", marks=_SLOW), BACKENDS[-1]])
def sweep_target(request):
    """Each target, for long lists of graphs. The quick run leaves out two: OpenCL compiles kernels for each graph."""
    return usable(request.param)


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Each target that has kernels of its own."""
    return usable(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


@pytest.fixture
def register():
    """Registers a plugin made of the given hooks, for one test."""
    names = []

    def register(name="test_plugin", **hooks):
        lite.plugins.register(types.SimpleNamespace(**{hook: lite.hookimpl(f) for hook, f in hooks.items()}), name)
        names.append(name)

    yield register
    for name in names:
        lite.plugins.unregister(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, only a test that needs a GPU may skip."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"only GPU tests may skip in CI: {report.longrepr}"
    return report
