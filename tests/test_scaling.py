"""Work grows with the model and no faster. It is counted in Python calls, which unlike seconds do not vary."""

import cProfile
import pstats

import numpy as np
import pytest

import lite_core as lite
from benchmarks.scaling_models import FAMILIES
from tests.onnx.graphs import check

QUICK = ["unrolled-rnn"]


def calls_of_each_stage(family, units, folder):
    path, counts = family.write(units, folder), []

    def counted(function, *arguments):
        profile = cProfile.Profile()
        result = profile.runcall(function, *arguments)
        counts.append(pstats.Stats(profile).total_calls)
        return result

    predictor = counted(lite.load, path)
    for shape in (0, 0, 1):
        counted(predictor.run, *family.inputs(units, shape))
    return np.array(counts)


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in FAMILIES]
)
def test_ten_times_the_model_takes_at_most_13_times_the_work(name, tmp_path):
    family = FAMILIES[name]
    units = family.units // (8 if name in QUICK else 2)
    _, small, large = (calls_of_each_stage(family, count, tmp_path) for count in (2, units, 10 * units))
    assert (large <= 13 * small).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in FAMILIES if not name.startswith("paddle")])
def test_a_long_model_gives_onnx_runtimes_results(name, backend, tmp_path, rng):
    family = FAMILIES[name]
    units = min(family.units, 140)
    shapes = (family.inputs(units, shape) for shape in (0, 5))
    inputs = [[rng.normal(size=x.shape).astype(x.dtype) if x.ndim else x for x in arrays] for arrays in shapes]
    check(family.write(units, tmp_path), *inputs, target=backend, tolerance=1e-3)
