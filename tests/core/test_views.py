"""Runs of reshapes, transposes, slices and expands, which passes merge into one strided copy, against NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lite_core as lite
from tests.graphs import floats, model_of


def random_step(rng, b, x):
    """One more op on `x`, and the same on an array."""
    axis = int(rng.integers(x.rank))
    match rng.choice(["transpose", "slice", "merge", "split", "tile", "pad"], p=[0.3, 0.2, 0.2, 0.15, 0.1, 0.05]):
        case "slice":
            start, stop = ([None, None, 1, -1, -3, 2, 99][i] for i in rng.integers(7, size=2))
            step = int(rng.choice([1, 1, 2, -1, -2]))
            return b.slice(x, axis, start, stop, step), lambda a: a[(slice(None),) * axis + (slice(start, stop, step),)]
        case "merge" if x.rank > 1:

            def merged(shape):
                return (*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])

            return b.reshape(x, merged(x.shape)), lambda a: a.reshape(merged(a.shape))
        case "split" if x.shape[axis] % 2 == 0 and x.rank < 6:

            def halved(shape):
                return (*shape[:axis], 2, shape[axis] // 2, *shape[axis + 1 :])

            return b.reshape(x, halved(x.shape)), lambda a: a.reshape(halved(a.shape))
        case "tile":
            repeats = [1 + (i == axis) for i in range(x.rank)]
            return b.tile(x, repeats), lambda a: np.tile(a, repeats)
        case "pad":
            before = [2 * (i == axis) for i in range(x.rank)]
            return b.pad(x, before, [0] * x.rank), lambda a: np.pad(a, [(amount, 0) for amount in before])
    perm = rng.permutation(x.rank).tolist()
    return b.transpose(x, perm), lambda a: a.transpose(perm)


def check_random_run(seed, target):
    rng, steps = np.random.default_rng(seed), []

    def network(b, x):
        for _ in range(rng.integers(2, 8)):
            x, step = random_step(rng, b, x)
            steps.append(step)
        return x

    predictor = lite.Predictor(model_of(network, x=floats("n", 12, "h", 4)), target=target, strict=True)
    for n, h in [(2, 5), (1, 1), (3, 0), (4, 6)]:
        expected = x = np.arange(n * 12 * h * 4, dtype=np.float32).reshape(n, 12, h, 4)
        for step in steps:
            expected = step(expected)
        assert_array_equal(predictor.run(x)[0], expected, f"seed {seed}", strict=True)


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_merged_views_read_what_numpy_reads(first_seed):
    for seed in range(first_seed, first_seed + 100):
        check_random_run(seed, "cpu")
