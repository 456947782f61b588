"""Finding a usable GPU, or saying what stands in the way."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

from lite_core import TargetError
from lite_core.backend import DeviceOptions
from lite_cuda.device import Chip

OLDEST_CAPABILITY = 75
_OLDEST_DRIVER = 12000
_NO_DEVICE, _NOT_INITIALISED = 100, 3
_MULTIPROCESSORS, _MAJOR, _MINOR, _SHARED_BYTES = 16, 75, 76, 97
_AFTER_FORK = (
    "CUDA cannot be used in a process that was forked after it started. "
    'Start workers with multiprocessing\'s "spawn" method, or load the model only after the fork.'
)

_has_started = _has_forked_since = False


def refuse_after_fork() -> None:
    if _has_forked_since:
        raise TargetError(_AFTER_FORK)


def _note_fork() -> None:
    """Every call of the GPU asks, so a flag spares it the system call of `os.getpid`."""
    global _has_forked_since
    _has_forked_since = _has_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@functools.cache
def driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise TargetError(
            "there is no NVIDIA driver on this machine. The cuda target needs one (in a container, pass --gpus) "
            'and the extra cu12 or cu13 of lite-cuda. Without a GPU, use target="cpu".'
        ) from None


def driver_version() -> int:
    version = ctypes.c_int()
    driver().cuDriverGetVersion(ctypes.byref(version))
    return version.value


def chips() -> list[Chip]:
    """The machine's GPUs. This asks the driver directly, since CuPy is slow to import."""
    global _has_started
    refuse_after_fork()
    _require_driver(_OLDEST_DRIVER, "Lite")
    if (status := driver().cuInit(0)) == _NOT_INITIALISED:
        raise TargetError(_AFTER_FORK)
    if status == _NO_DEVICE:
        raise TargetError(
            'the NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use target="cpu".'
        )
    if status:
        raise TargetError(f"the NVIDIA driver did not start (CUDA error {status}). Check nvidia-smi.")
    _has_started = True
    count = ctypes.c_int()
    driver().cuDeviceGetCount(ctypes.byref(count))
    return [_describe(index) for index in range(count.value)]


def choose_gpu(options: DeviceOptions) -> tuple[int, Chip]:
    found, selector = chips(), options.selector or "0"
    if not (selector.isdecimal() and int(selector) < len(found)):
        listing = ", ".join(f"cuda:{index} ({chip.name})" for index, chip in enumerate(found)) or "none"
        raise TargetError(f'there is no GPU "cuda:{selector}"; this machine has {listing}')
    chip = found[int(selector)]
    has = f"{chip.name} has compute capability {chip.capability / 10}"
    if chip.capability < OLDEST_CAPABILITY:
        raise TargetError(f'{has}, and the cuda target needs 7.5. Use target="opencl".')
    if not {"tf32": chip.has_tf32, "bfloat16": chip.has_bfloat16}.get(options.precision, True):
        raise TargetError(f'{has}, and {options.precision} needs 8.0. Use precision="float16" or "float32".')
    _require_cupy()
    return int(selector), chip


def _require_driver(version: int, user: str) -> None:
    if (have := driver_version()) < version:
        raise TargetError(
            f"the NVIDIA driver supports CUDA {have // 1000}.{have % 1000 // 10}, and {user} needs {version // 1000}. "
            f"Update the driver{', or install the extra cu12 in place of cu13' * (have >= _OLDEST_DRIVER)}."
        )


def _require_cupy() -> None:
    try:
        from cupy.cuda import driver as cupy_driver
    except ImportError as error:
        extra = "cu13" if driver_version() >= 13000 else "cu12"
        raise TargetError(
            f"CuPy did not load ({str(error).strip()[:200]}). "
            f'In a clone of Lite, run `pip install . "./plugins/lite_cuda[{extra}]"`.'
        ) from None
    _require_driver(cupy_driver.get_build_version() // 1000 * 1000, "the installed CuPy")


def _describe(index: int) -> Chip:
    def attribute(number: int) -> int:
        value = ctypes.c_int()
        driver().cuDeviceGetAttribute(ctypes.byref(value), number, index)
        return value.value

    name = ctypes.create_string_buffer(256)
    driver().cuDeviceGetName(name, len(name), index)
    capability = 10 * attribute(_MAJOR) + attribute(_MINOR)
    return Chip(name.value.decode(errors="replace"), capability, attribute(_MULTIPROCESSORS), attribute(_SHARED_BYTES))
