"""The processor as a device."""

from __future__ import annotations

import weakref

import numpy as np

from lite_core import limits
from lite_core.backend import Device, DeviceOptions
from lite_cpu._native import free_workspaces, trim_heap
from lite_cpu.commands import CpuCommands
from lite_cpu.functions import Function, load_function
from lite_cpu.precision import Rounding
from lite_cpu.processor import Processor
from lite_cpu.system import default_threads, map_pages, model_name, usable_cores

_LEAST_MAPPED_BYTES = 1 << 20
_HUGE_PAGE = 2 << 20


class CpuDevice(Device):
    def __init__(self, options: DeviceOptions) -> None:
        cores = usable_cores()
        threads = min(options.threads or default_threads(), cores)  # more than that could only wait for each other
        self.processor = Processor.detect(threads)
        self.rounding = Rounding.of(options.precision, self.processor, options.keep_float32)
        name = f"{model_name()}, {self.processor.description}, {threads} of {cores} threads"
        super().__init__("cpu", name, options.precision)
        weakref.finalize(self, free_workspaces).atexit = False

    def allocate_arena(self, nbytes: int) -> np.ndarray:
        """A large arena is mapped, since malloc keeps freed pages in a heap for each thread."""
        if nbytes < _LEAST_MAPPED_BYTES:
            return self.allocate(nbytes)
        limits.check_memory(nbytes)
        # Pages that are never touched cost nothing, so the spare half lets inputs grow without new page faults.
        length = (nbytes * 3 // 2 // _HUGE_PAGE + 1) * _HUGE_PAGE
        try:
            pages = map_pages(length)
        except OSError:
            return self.allocate(nbytes)
        return np.frombuffer(pages, np.uint8, min(length, limits.memory))

    def empty_cache(self) -> None:
        free_workspaces()
        trim_heap()

    def function(self, code: object, name: str) -> Function:
        """A plugin's `LiteKernel`, for `commands.call`. `code` is C source, a library, or a function pointer."""
        return load_function(code, name)

    def commands(self) -> CpuCommands:
        return CpuCommands(self, self.processor)
