"""What a target's plugin, or a plugin of kernels, builds on."""

from lite_core.backend.commands import Commands, Program, View
from lite_core.backend.device import Device, DeviceOptions, DeviceTensor, Target
from lite_core.backend.kernel import CompositeKernel, EagerKernel, Kernel, NumpyKernel
from lite_core.backend.memory import Memory
from lite_core.backend.weights import packed_weight

__all__ = [
    "Commands",
    "CompositeKernel",
    "Device",
    "DeviceOptions",
    "DeviceTensor",
    "EagerKernel",
    "Kernel",
    "Memory",
    "NumpyKernel",
    "Program",
    "Target",
    "View",
    "packed_weight",
]
