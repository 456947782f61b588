"""Passes, recording and replay, against the same graph run op by op in NumPy."""

import numpy as np
import pytest

import lite_core as lite
from lite_core.testing import guarded
from tests.corpus import assert_close
from tests.random_graphs import random_model

SEEDS = [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 6)) for seed in range(60)]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph_follows_shapes_that_grow_shrink_and_repeat(seed, target):
    model, rng = random_model(seed), np.random.default_rng(seed)
    plain = lite.Predictor(model, target="host", optimize=False)
    context = lite.Context(target)
    first = (1, 3, *rng.integers(4, 14, 2))
    with guarded(context):
        predictor = lite.Predictor(model, target=context, strict=True)
        for shape in [first, (3, 3, *rng.integers(15, 30, 2)), (2, 3, 1, 2), (0, 3, 5, 5), first]:
            x = rng.normal(size=shape).astype(np.float32)
            for got, want in zip(predictor.run(x), plain.run(x), strict=True):
                assert_close(got, want)
