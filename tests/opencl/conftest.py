import attrs
import pytest

import lite_core as lite
from lite_opencl.tuning import LARGEST_GROUP


@pytest.fixture
def context():
    return lite.Context("opencl")


@pytest.fixture
def gpu_like(context):
    """A context that picks the kernels of a GPU with two compute units, whatever its device is."""
    device = context.device
    has_room = device.compiler.largest_group == LARGEST_GROUP
    device.tuning = attrs.evolve(device.tuning, units=2, is_cpu=False, tiles_in_local_memory=has_room)
    return context
