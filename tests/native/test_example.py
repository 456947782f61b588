"""examples/native_kernel, from the checkout. test_install.py installs it."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import lite_core as lite
from lite_core import testing
from tests.graphs import ROOT, floats, model_of, ops_of


@pytest.fixture(autouse=True)
def example(register, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "native_kernel")
    register("example_native", lite_kernels=importlib.import_module("example_native").lite_kernels)


def test_a_classifier_gives_scipys_answer(context, rng):
    weight = rng.normal(size=(6, 150)).astype(np.float32)

    def classifier(b, x):
        return b.apply(lite.ops.SoftmaxParam(axis=-1), b.unary("hard_swish", b.linear(x, b.constant(weight))))

    predictor = lite.Predictor(model_of(classifier, x=floats("n", 6)), target=context, strict=True)
    assert len(ops_of(predictor)) == 2
    assert predictor.placement[-1].plugin == "example_native"
    for rows in (3, 1, 40):
        x = rng.normal(size=(rows, 6)).astype(np.float32)
        scores = x.astype(np.float64) @ weight
        assert_allclose(predictor.run(x)[0], special.softmax(scores * np.clip(scores + 3, 0, 6) / 6, -1), rtol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("op", ["Softmax", "HardSwish"])
def test_it_passes_lite_check(backend, op):
    kernel = {"cpu": "Cpu", "cuda": "Cuda", "opencl": "OpenCL"}[backend] + op
    reports = testing.check(backend, kernel=kernel)
    assert reports
    assert [str(report) for report in reports if not report.passed] == []
