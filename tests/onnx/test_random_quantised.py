"""Random quantised models give ONNX Runtime's answers, to one step."""

import itertools

import numpy as np
import pytest

import lite_core as lite
from tests.cpu.conftest import with_ever_fewer_extensions
from tests.onnx.graphs import reference_session
from tests.onnx.random_quantised import RandomModel


def assert_agrees(seed, context, folder):
    """Few values may differ at all, so a bias of a fraction of a step shows too."""
    model, path = RandomModel(seed), folder / "model.onnx"
    path.write_bytes(model.serialised())
    predictor, session = lite.load(path, target=context, strict=True), reference_session(path)
    for feed in model.feeds:
        for ours, theirs in zip(predictor.run(feed), session.run(None, {"x": feed}), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"seed {seed}"
            step = np.abs(theirs).max(initial=1e-9) / 127 if theirs.dtype.kind == "f" else 1
            steps_apart = np.abs(ours.astype(np.float64) - theirs) / step
            assert steps_apart.max() < 1.01, f"seed {seed}"
            assert (steps_apart > 0.02).mean() < 0.02, f"seed {seed}"


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 400), marks=pytest.mark.slow)], ids=str)
def test_on_each_instruction_set(seeds, tmp_path, monkeypatch):
    settings = itertools.cycle(itertools.product(with_ever_fewer_extensions(), (1, 3)))
    for seed, (instructions, threads) in zip(seeds, settings):
        monkeypatch.setenv("LITE_CPU_INSTRUCTIONS", instructions)
        context = lite.Context("cpu")
        context.device.processor.threads = threads
        assert_agrees(seed, context, tmp_path)


@pytest.mark.slow
def test_on_each_target(target, tmp_path):
    context = lite.Context(target)
    for seed in range(2000, 2040):
        assert_agrees(seed, context, tmp_path)
