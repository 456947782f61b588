"""The conformance cases that anyone's kernels can be checked with, on our own backends."""

import functools

import numpy as np
import pytest

import lite_core as lite
from lite_core.testing import Arena, conformance_cases, single_op
from lite_core.testing.comparison import compare


@functools.cache
def harness_at(target):
    return Arena(lite.Place(target))


@pytest.mark.parametrize("case", conformance_cases(), ids=str)
def test_every_kernel_that_takes_a_case_passes_it(case, backend):
    harness = harness_at(backend)
    reports = harness.run_all(case)
    assert [str(report) for report in reports if not report.passed] == []
    if not reports:  # the op must then run on this target as simpler ones
        model = single_op(case.param, *(lite.TensorType(x.dtype, x.shape) for x in case.inputs))
        results = lite.Predictor(model, target=harness.context, strict=True).run(*map(np.asarray, case.inputs))
        assert compare(results, case.expected(), case.tolerance)[1] is None
