"""Building kernels: in as few OpenCL programs as possible, and through the disk cache."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import threading
import time
import warnings
from collections.abc import Iterable, Sequence

import pyopencl as cl

from lite_core import TargetError
from lite_core.toolkit.disk_cache import DiskCache
from lite_opencl.driver import describe
from lite_opencl.templates import Variant, read_source
from lite_opencl.tuning import LARGEST_GROUP

_log = logging.getLogger("lite_opencl")

_MOST_KEPT_KERNELS = 2048
_MOST_KEPT_PROGRAMS = 64
_ARGUMENT_INFO = "-cl-kernel-arg-info"
_LOCAL_BYTES_PER_ITEM = 20  # the most local memory that a kernel needs for each work-item, unless it has tiles


class Compiler:
    """The OpenCL context of one device, and the programs built for it.

    The disk cache stores a program under the hash of its source, and each kernel's name points to that hash. So any
    model can reuse a kernel, whichever other kernels it was built with.
    """

    def __init__(self, device: cl.Device) -> None:
        self.context = cl.Context([device])
        self._device = device
        room = min(device.max_work_group_size, device.max_work_item_sizes[0])
        self.largest_group = _power_of_two(min(LARGEST_GROUP, room, device.local_mem_size // _LOCAL_BYTES_PER_ITEM))
        self._options = ["-w", f"-DLARGEST_GROUP={self.largest_group}"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options += ["-cl-fp32-correctly-rounded-divide-sqrt", "-DEXACT_DIVIDE_SQRT=1"]
        versions = (device.version, device.driver_version, device.platform.version)
        self._identity = "\n".join([describe(device), *versions, *self._options, ""])
        self._cache = DiskCache("opencl")
        self._programs: dict[str, cl.Program] = {}  # by the names of their kernels
        self._lock = threading.Lock()
        self.plugin_program = functools.lru_cache(_MOST_KEPT_PROGRAMS)(self._plugin_program)

    def kernels(self, variants: Sequence[Variant]) -> list[cl.Kernel]:
        """A new kernel object for each, so that each can keep its own arguments."""
        with self._lock:
            if len(self._programs) > _MOST_KEPT_KERNELS:
                self._programs.clear()
            distinct = {variant.name: variant for variant in variants}
            if missing := [distinct[name] for name in sorted(distinct) if not self._find(name)]:
                self._build(missing)
            return [cl.Kernel(self._programs[variant.name], variant.name) for variant in variants]

    def group_size(self, kernel: cl.Kernel, wanted: int) -> int:
        return _power_of_two(min(wanted, self._largest_group_of(kernel), self.largest_group))

    def _largest_group_of(self, kernel: cl.Kernel) -> int:
        """A kernel that needs many registers may allow less than the device does."""
        return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)

    def _plugin_program(self, code: str | bytes) -> cl.Program:
        """Another plugin's source or binary, built by itself."""
        if isinstance(code, bytes):
            return self._finish(cl.Program(self.context, [self._device], [code]), _ARGUMENT_INFO)
        key = f"{self._identity}{_ARGUMENT_INFO}\n{code}"
        if (binary := self._cache.get(key)) is not None:
            with contextlib.suppress(cl.Error):
                return self._plugin_program(binary)
        started = time.perf_counter()
        program = self._finish(cl.Program(self.context, code), _ARGUMENT_INFO)
        if binary := program.binaries[0]:
            self._cache.put(key, bytes(binary))
        _log.info("built a plugin's program in %.2f s: %s", time.perf_counter() - started, program.kernel_names)
        return program

    def _find(self, name: str) -> bool:
        if name not in self._programs:
            digest = self._cache.get(self._identity + name)
            if digest is not None and (binary := self._cache.get(self._identity + digest.hex())) is not None:
                try:
                    self._keep(self._finish(cl.Program(self.context, [self._device], [binary])))
                except cl.Error:
                    return False  # the driver has changed but reports the same version
        return name in self._programs

    def _build(self, variants: Iterable[Variant]) -> None:
        started = time.perf_counter()
        source = "\n".join([read_source("common"), *(variant.source for variant in variants)])
        try:
            program = self._finish(cl.Program(self.context, source))
        except cl.Error as error:
            raise TargetError(
                f"{describe(self._device)} could not build Lite's kernels. Update its driver, or use another target "
                f'such as "cpu", and report this log:\n{error}'
            ) from None
        names = self._keep(program)
        digest = hashlib.sha256(source.encode()).digest()
        if binary := program.binaries[0]:
            self._cache.put(self._identity + digest.hex(), bytes(binary))
            for name in names:
                self._cache.put(self._identity + name, digest)
        if _log.isEnabledFor(logging.INFO):
            _log.info("built %d kernels in %.2f s: %s", len(names), time.perf_counter() - started, " ".join(names))

    def _finish(self, program: cl.Program, *options: str) -> cl.Program:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            # False turns pyopencl's own cache off. Its annotation leaves that value out.
            return program.build([*self._options, *options], cache_dir=False)  # type: ignore[arg-type]

    def _keep(self, program: cl.Program) -> list[str]:
        names = program.kernel_names.split(";")
        self._programs.update(dict.fromkeys(names, program))
        return names


@functools.cache
def compiler_for(device: cl.Device) -> Compiler:
    return Compiler(device)


def _power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)
