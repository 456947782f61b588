"""The kernels that a GPU picks, on any OpenCL device."""

import attrs

from lite_opencl.tuning import LARGEST_GROUP


def with_gpu_kernels(context):
    """Makes the context pick the kernels of a GPU with two compute units."""
    device = context.device
    has_room = device.compiler.largest_group == LARGEST_GROUP
    device.tuning = attrs.evolve(device.tuning, units=2, is_cpu=False, tiles_in_local_memory=has_room)
    return context
