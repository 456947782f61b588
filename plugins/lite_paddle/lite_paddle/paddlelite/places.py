"""Paddle-Lite's enumerations and places, and the targets that they mean here."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Sequence

import attrs

import lite_core as lite


class TargetType(enum.IntEnum):
    Unk = 0
    Host = 1
    X86 = 2
    ARM = 4
    OpenCL = 5
    Any = 6
    FPGA = 7
    XPU = 9
    BM = 10
    MLU = 11
    RKNPU = 12
    APU = 13
    HUAWEI_ASCEND_NPU = 14
    IMAGINATION_NNA = 15
    INTEL_FPGA = 16
    Metal = 17
    NNAdapter = 18


class PrecisionType(enum.IntEnum):
    Unk = 0
    FP32 = 1
    INT8 = 2
    INT32 = 3
    Any = 4
    FP16 = 5
    BOOL = 6
    INT64 = 7
    INT16 = 8
    UINT8 = 9
    FP64 = 10


class DataLayoutType(enum.IntEnum):
    Unk = 0
    NCHW = 1
    Any = 2
    NHWC = 3
    ImageDefault = 4
    ImageFolder = 5
    ImageNW = 6
    MetalTexture2DArray = 7
    MetalTexture2D = 8


class PowerMode(enum.IntEnum):
    LITE_POWER_HIGH = 0
    LITE_POWER_LOW = 1
    LITE_POWER_FULL = 2
    LITE_POWER_NO_BIND = 3
    LITE_POWER_RAND_HIGH = 4
    LITE_POWER_RAND_LOW = 5


class CLTuneMode(enum.IntEnum):
    CL_TUNE_NONE = 0
    CL_TUNE_RAPID = 1
    CL_TUNE_NORMAL = 2
    CL_TUNE_EXHAUSTIVE = 3


class CLPrecisionType(enum.IntEnum):
    CL_PRECISION_AUTO = 0
    CL_PRECISION_FP32 = 1
    CL_PRECISION_FP16 = 2


@attrs.frozen
class Place:
    target: TargetType
    precision: PrecisionType = attrs.field(default=PrecisionType.FP32, alias="percision")  # Paddle-Lite's spelling
    layout: DataLayoutType = DataLayoutType.NCHW
    device: int = 0

    def is_valid(self) -> bool:
        return 0 not in (self.target, self.precision, self.layout)


_TARGETS = dict.fromkeys((TargetType.Host, TargetType.X86, TargetType.ARM, TargetType.Any), "cpu")
_TARGETS[TargetType.OpenCL] = "opencl"


def targets_of(places: Sequence[Place]) -> list[str]:
    """Lite's targets in the same order. Precisions and layouts are the backend's to choose."""
    targets = list(dict.fromkeys(_TARGETS[place.target] for place in places if place.target in _TARGETS))
    if foreign := ", ".join(sorted({place.target.name for place in places if place.target not in _TARGETS})):
        if not targets:
            raise lite.TargetError(f"Lite has no target for {foreign}; add an X86, ARM or OpenCL place")
        warnings.warn(f"Lite has no target for {foreign}, so the model runs on {targets[0]}", stacklevel=6)
    return targets or ["cpu"]
