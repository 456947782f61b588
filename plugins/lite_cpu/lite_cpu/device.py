"""The processor as a device."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from lite_core import TargetError
from lite_core.backend import Device, DeviceOptions, View
from lite_cpu import _native, processor
from lite_cpu.commands import CpuCommands


class CpuDevice(Device):
    def __init__(self, options: DeviceOptions) -> None:
        sets = _native.instruction_sets()
        names = [name for name, *_ in sets]
        wanted = os.environ.get("LITE_CPU_INSTRUCTIONS") or names[0]
        if wanted not in names:
            raise TargetError(f'this processor has the instruction sets {", ".join(names)}, not "{wanted}"')
        self.instruction_set = names.index(wanted)
        _, self.lanes, self.most_paired_columns, self.most_codes_per_word = sets[self.instruction_set]
        # More threads than cores could only wait for each other.
        cores = processor.usable_cores()
        self.threads = min(options.threads or cores, cores)
        super().__init__("cpu", f"{processor.model_name()}, {wanted}, {self.threads} of {cores} threads")

    def commands(self) -> CpuCommands:
        return CpuCommands(self)

    def constant(self, array: Any, dtype: Any = np.float32) -> View:
        return View.of_constant(np.asarray(array, dtype), self)
