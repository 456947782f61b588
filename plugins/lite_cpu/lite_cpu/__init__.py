"""Lite's `cpu` target: C kernels for x86-64 and aarch64, and a thread pool."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from lite_core import Kernel, Target, TargetError, hookimpl
from lite_core.backend import Device, DeviceOptions
from lite_core.graph import Graph

__all__ = ["get_include"]

# The rest of the package needs the C extension. It is imported once the target is opened, so that an extension which
# does not load makes the target unusable, with a message that says why.


def get_include() -> str:
    """The folder of lite_kernel.h, for building a plugin's own C or C++ functions."""
    return str(Path(__file__).parent / "include")


def _open(options: DeviceOptions) -> Device:
    try:
        from lite_cpu.device import CpuDevice
    except ImportError as error:
        raise TargetError(f"lite-cpu's C extension did not load ({error}). Reinstall lite-cpu.") from error
    return CpuDevice(options)


@hookimpl
def lite_targets() -> list[Target]:
    return [Target("cpu", _open, precisions=("float32", "bfloat16", "tf32"))]


@hookimpl
def lite_kernels(target: Target) -> list[type[Kernel]]:
    if target.name != "cpu":
        return []
    from lite_cpu.kernels import KERNELS

    return KERNELS


@hookimpl
def lite_passes(target: Target) -> list[Callable[[Graph, Device], None]]:
    if target.name != "cpu":
        return []
    from lite_cpu.passes import optimise

    return [optimise]
