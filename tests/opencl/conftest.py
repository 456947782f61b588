import pytest

import lite_core as lite
from tests.opencl.tuned import with_gpu_kernels


@pytest.fixture
def context():
    return lite.Context("opencl")


@pytest.fixture
def gpu_like(context):
    return with_gpu_kernels(context)
