"""The records by which ONNX Runtime's API names devices and kinds of memory."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from lite_core import TargetError
from lite_onnx.ort import errors
from lite_onnx.ort.enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_DEVICE_TYPES = {"cpu": 0, "cuda": 1, "gpu": 1, "webgpu": 1, "npu": 3, "cann": 3, "dml": 4}


def get_ort_device_type(device_type: str) -> int:
    if device_type not in _DEVICE_TYPES:
        raise errors.misuse(f"Unsupported device type: {device_type}")
    return _DEVICE_TYPES[device_type]


@attrs.frozen
class OrtDevice:
    """The host, or one of NVIDIA's GPUs. `make` gives one."""

    gpu: int | None = None

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        if get_ort_device_type(ort_device_name) == OrtMemoryInfoDeviceType.CPU:
            return HOST
        if ort_device_name not in ("cuda", "gpu") or vendor_id not in (-1, OrtDeviceVendorId.NVIDIA):
            message = f'Lite keeps values on "cpu" and on NVIDIA\'s "cuda", not on this "{ort_device_name}"'
            raise errors.error(TargetError, message, RuntimeError)
        return OrtDevice(device_id)

    def device_id(self) -> int:
        return self.gpu or 0

    def device_type(self) -> int:
        return _DEVICE_TYPES["cpu" if self.gpu is None else "cuda"]

    def device_vendor_id(self) -> int:
        return int(OrtDeviceVendorId.NONE if self.gpu is None else OrtDeviceVendorId.NVIDIA)

    def device_mem_type(self) -> int:
        return int(OrtDeviceMemoryType.DEFAULT)


HOST = OrtDevice()


class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType
    device_vendor_id: int

    def __init__(self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType, /) -> None:
        if name not in ("Cpu", "Cuda", "CudaPinned"):
            raise errors.misuse(f'Lite has "Cpu", "Cuda" and "CudaPinned" memory, and no "{name}"')
        self.name, self.allocator_type, self.device_id, self.mem_type = name, allocator_type, device_id, mem_type
        self.device_mem_type = OrtDeviceMemoryType["HOST_ACCESSIBLE" if name == "CudaPinned" else "DEFAULT"]
        self.device_vendor_id = int(OrtDeviceVendorId.NONE if name == "Cpu" else OrtDeviceVendorId.NVIDIA)
        self._device = OrtDevice(device_id) if name == "Cuda" else HOST

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
        /,
    ) -> OrtMemoryInfo:
        is_on_host = device_mem_type == OrtDeviceMemoryType.HOST_ACCESSIBLE
        device = HOST if is_on_host else OrtDevice.make(device_type.name.lower(), device_id, vendor_id)
        info = memory_info_of(device)
        info.name, info.allocator_type, info.device_id = name, allocator_type, device_id
        info.device_mem_type, info.device_vendor_id = device_mem_type, vendor_id
        return info


def memory_info_of(device: OrtDevice) -> OrtMemoryInfo:
    name = "Cpu" if device == HOST else "Cuda"
    return OrtMemoryInfo(name, OrtAllocatorType.ORT_ARENA_ALLOCATOR, device.device_id(), OrtMemType.DEFAULT)


class OrtArenaCfg:
    """Tunes ONNX Runtime's allocator. It takes a dictionary, or the first four settings by position."""

    max_mem: int = 0
    arena_extend_strategy: int = -1
    initial_chunk_size_bytes: int = -1
    max_dead_bytes_per_chunk: int = -1
    initial_growth_chunk_size_bytes: int = -1
    max_power_of_two_extend_bytes: int = -1

    def __init__(self, first: Mapping[str, int] | int, /, *others: int) -> None:
        names = OrtArenaCfg.__annotations__
        settings = first if isinstance(first, Mapping) else dict(zip(names, (first, *others)))
        if unknown := [name for name in settings if name not in names]:
            raise errors.misuse(f"an arena has no setting {unknown[0]!r}")
        vars(self).update(settings)


@attrs.frozen
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    vendor: str
    vendor_id: int
    device_id: int
    metadata: dict[str, str] = attrs.Factory(dict)


@attrs.frozen
class OrtEpDevice:
    """A provider, with one of the devices that it can use."""

    ep_name: str
    device: OrtHardwareDevice
    ep_options: dict[str, str] = attrs.Factory(dict)
    ep_vendor: str = "Lite"
    ep_metadata: dict[str, str] = attrs.Factory(dict)

    def memory_info(self, memory_type: OrtDeviceMemoryType, /) -> OrtMemoryInfo:
        is_on_gpu = self.ep_name == CUDA and memory_type == OrtDeviceMemoryType.DEFAULT
        return memory_info_of(OrtDevice(self.device.device_id) if is_on_gpu else HOST)

    def create_sync_stream(self) -> None:
        raise errors.refusal("Lite's copies are done when they return, so it has no streams to order them on")


def ep_device_of(device: OrtDevice) -> OrtEpDevice:
    if device.gpu is None:
        return OrtEpDevice(CPU, OrtHardwareDevice(OrtHardwareDeviceType.CPU, "", 0, 0))
    gpu = OrtHardwareDevice(OrtHardwareDeviceType.GPU, "NVIDIA", device.device_vendor_id(), device.gpu)
    return OrtEpDevice(CUDA, gpu, {"device_id": str(device.gpu)})
