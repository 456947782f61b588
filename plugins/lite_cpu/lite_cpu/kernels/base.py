"""What the kernels share."""

from __future__ import annotations

from lite_core import Kernel, Place
from lite_cpu.commands import LoadTimeCommands
from lite_cpu.device import CpuDevice
from lite_cpu.precision import PRECISIONS

ANY_TYPE = Place("cpu")
FLOAT32 = Place("cpu", "float32")


class CpuKernel(Kernel):
    device: CpuDevice

    def at_load(self) -> LoadTimeCommands:
        return LoadTimeCommands(self.device, self.device.processor, self.node)

    def bfloat16_parts(self) -> int:
        return PRECISIONS.index(self.precision_of(self.node, self.device))
