"""Finding devices, and turning the driver's errors into Lite's."""

from __future__ import annotations

import os

import pyopencl as cl

from lite_core import LimitError, LiteError, TargetError

_NO_DEVICE = (
    "no OpenCL device was found that Lite can use. Install the OpenCL driver of your GPU's vendor; in a container with "
    "NVIDIA's, set OCL_ICD_VENDORS=libnvidia-opencl.so.1. To try the target without a GPU: "
    'pip install "pyopencl[pocl]"'
)
_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)
_ARGUMENT_BYTES = 1024  # the least that the full profile allows a kernel

_owner: int | None = None  # the process that started the driver


def check_process() -> None:
    """A driver's threads do not survive a fork, so any call from the child could hang."""
    global _owner
    _owner = _owner or os.getpid()
    if _owner != os.getpid():
        raise TargetError(
            "OpenCL was started before this process forked, and does not work after a fork. Load the model in the "
            'child only, or start workers with multiprocessing\'s "spawn" method.'
        )


def list_devices() -> list[cl.Device]:
    """The usable devices of every platform, best first: GPUs with memory of their own, other GPUs, the rest."""
    return _find_devices()[0]


def _find_devices() -> tuple[list[cl.Device], str]:
    """The usable devices, and what is wrong with any others."""
    check_process()
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise TargetError(f"{_NO_DEVICE} ({error})") from None
    devices, failures = [], []
    for platform in platforms:
        try:
            for device in platform.get_devices():
                if lacking := _lacking(device):
                    failures.append(f" ({describe(device)} lacks {lacking})")
                else:
                    devices.append(device)
        except cl.Error as error:
            failures.append(f" ({platform.name}: {error})")
    if not devices:
        raise TargetError(_NO_DEVICE + "".join(failures))
    devices.sort(key=lambda device: (is_cpu(device), not _is_gpu(device), bool(device.host_unified_memory)))
    return devices, "".join(failures)


def _lacking(device: cl.Device) -> str:
    """What the kernels need and the device does not have. The embedded profile makes several things optional."""
    needs: dict[str, int] = {"availability": device.available, "a compiler": device.compiler_available}
    if device.profile == "EMBEDDED_PROFILE":
        needs |= {
            "64-bit integers (cles_khr_int64)": "cles_khr_int64" in device.extensions.split(),
            "infinities and NaN": device.single_fp_config & cl.device_fp_config.INF_NAN,
            "rounding to nearest": device.single_fp_config & cl.device_fp_config.ROUND_TO_NEAREST,
            f"room for {_ARGUMENT_BYTES} bytes of arguments": device.max_parameter_size >= _ARGUMENT_BYTES,
        }
    return " and ".join(need for need, is_met in needs.items() if not is_met)


def choose_device(selector: str | None, *, automatic: bool = False) -> cl.Device:
    """`selector` is a position in `list_devices`, or part of a name."""
    devices, failures = _find_devices()
    if selector is None:
        if automatic and (devices[0].type & cl.device_type.CPU or not _is_gpu(devices[0])):
            raise TargetError(f'its best device, {describe(devices[0])}, is no GPU, so "cpu" is faster')
        return devices[0]
    is_position = selector.isascii() and selector.isdigit() and len(selector) < 3  # "3090" is part of a name
    for position, device in enumerate(devices):
        if position == int(selector) if is_position else selector.casefold() in describe(device).casefold():
            return device
    listing = "".join(f"\n  opencl:{position}  {describe(device)}" for position, device in enumerate(devices))
    raise TargetError(f'no OpenCL device matches "{selector}"{failures}. There are:{listing}')


def describe(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()})"


def is_cpu(device: cl.Device) -> bool:
    """Whether the device is only a CPU. A simulator such as Oclgrind reports every type, and is treated as a GPU."""
    return bool(device.type & cl.device_type.CPU) and not _is_gpu(device)


def _is_gpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.GPU)


def explained(error: cl.Error, device_name: str) -> LiteError:
    """The error as one of Lite's. Drivers allocate lazily, so any call may be the one that runs out of memory."""
    if error.code in _OUT_OF_MEMORY:
        return LimitError(f"{device_name} is out of memory ({error}). Use a smaller input, or drop other predictors.")
    return TargetError(f'{device_name} failed ({error}). Update its driver, or use another target such as "cpu".')
