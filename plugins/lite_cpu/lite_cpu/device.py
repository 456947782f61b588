"""The processor as a device."""

from __future__ import annotations

from lite_core.backend import Device, DeviceOptions
from lite_cpu.commands import CpuCommands
from lite_cpu.processor import Processor, model_name, usable_cores


class CpuDevice(Device):
    def __init__(self, options: DeviceOptions) -> None:
        cores = usable_cores()
        threads = min(options.threads or cores, cores)  # more threads than cores could only wait for each other
        self.processor = Processor.detect(threads)
        super().__init__("cpu", f"{model_name()}, {self.processor.instruction_set_name}, {threads} of {cores} threads")

    def commands(self) -> CpuCommands:
        return CpuCommands(self, self.processor)
