"""The corpus in the lower precisions, judged by Paddle's float32 answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from tests import corpus
from tests.conftest import usable

# The others round, rank or threshold, where a last digit changes the answer.
CONTINUOUS = [name for name in corpus.NAMES if not name.startswith(("int8", "ssd", "yolo", "decoder"))]
CASES = [(name, precision, 1e-2) for name in CONTINUOUS for precision in ("float16", "tf32")]
# bfloat16 has three bits fewer, which is enough to swap two of the queries that DETR ranks.
CASES += [(name, "bfloat16", 8e-2) for name in CONTINUOUS if not name.startswith("detr")]


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "precision", "tolerance"), CASES)
def test_model_stays_near_its_float32_answers(name, precision, tolerance):
    predictor = lite.load(corpus.path(name), target=usable("cuda"), precision=precision)
    for case in corpus.cases(name):
        for actual, expected in zip(predictor.run(case.inputs), map(np.asarray, case.outputs), strict=True):
            if expected.dtype.kind == "f" and expected.size:
                assert_allclose(actual.reshape(expected.shape), expected, rtol=0, atol=tolerance * abs(expected).max())
