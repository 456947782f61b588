"""Lite's `cuda` target: kernels compiled by NVRTC for the GPU at hand, replayed as CUDA graphs.

Its modules are private. A kernel from another package may use `stream` and `array` of its device.
"""

from __future__ import annotations

from collections.abc import Callable

from lite_core import Kernel, Target, hookimpl
from lite_core.backend import Device, DeviceOptions

__all__: list[str] = []

# Every process loads this module, whatever its target. So the rest is imported on first use: Lite's own modules take
# tens of milliseconds, and CuPy takes hundreds and may not be installed.


def _open(options: DeviceOptions) -> Device:
    from lite_cuda.discovery import choose_gpu

    index, chip = choose_gpu(options)
    from lite_cuda.gpu import Gpu

    return Gpu(index, chip, options)


def _devices() -> list[str]:
    from lite_cuda.discovery import chips

    return [chip.name for chip in chips()]


@hookimpl
def lite_targets() -> list[Target]:
    precisions = ("float32", "float16", "bfloat16", "tf32")
    return [Target("cuda", _open, precisions, priority=20, devices=_devices, takes_stream=True)]


@hookimpl
def lite_kernels(target: Target) -> list[type[Kernel]]:
    if target.name != "cuda":
        return []
    from lite_cuda.kernels import KERNELS

    return KERNELS


@hookimpl
def lite_passes(target: Target) -> list[Callable[..., None]]:
    if target.name != "cuda":
        return []
    from lite_cuda.passes import optimise

    return [optimise]
