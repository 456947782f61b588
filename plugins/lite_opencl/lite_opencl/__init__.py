"""Lite's `opencl` target: plain OpenCL 1.2 kernels, for any vendor's GPU.

Its modules are private. A kernel from another package may use `queue` and `buffer` of its device.
"""

from __future__ import annotations

from collections.abc import Callable

from lite_core import Kernel, Target, TargetError, hookimpl
from lite_core.backend import Device, DeviceOptions

__all__: list[str] = []

# Every process loads this module, whatever its target. So the rest is imported on first use: Lite's own modules take
# tens of milliseconds, and pyopencl takes about a hundred and may fail to load.


def _need_pyopencl() -> None:
    try:
        import pyopencl  # noqa: F401
    except ImportError as error:
        raise TargetError(f"pyopencl did not load ({error}). Install it with: pip install pyopencl") from error


def _open(options: DeviceOptions) -> Device:
    _need_pyopencl()
    from lite_opencl.device import OpenCLDevice
    from lite_opencl.driver import choose_device

    return OpenCLDevice(choose_device(options.selector, automatic=options.automatic), options)


def _devices() -> list[str]:
    _need_pyopencl()
    from lite_opencl.driver import describe, list_devices

    return [describe(device) for device in list_devices()]


@hookimpl
def lite_targets() -> list[Target]:
    return [Target("opencl", _open, ("float32", "float16"), priority=10, devices=_devices)]


@hookimpl
def lite_kernels(target: Target) -> list[type[Kernel]]:
    if target.name != "opencl":
        return []
    from lite_opencl.kernels import KERNELS

    return KERNELS


@hookimpl
def lite_passes(target: Target) -> list[Callable[..., None]]:
    if target.name != "opencl":
        return []
    from lite_opencl.passes import optimise

    return [optimise]
