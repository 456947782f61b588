"""Fixtures for every suite."""

import functools

import numpy as np
import pytest

import lite_core as lite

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


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Each target that has kernels of its own."""
    return usable(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(2024)
