"""Layers that multiply bfloat16. Their weight is uint16: the bits of each element's parts, along one more axis."""

from __future__ import annotations

import functools

import attrs
import numpy as np

from lite_core import TensorType, ops
from lite_core.backend import Device, packed_weight
from lite_core.graph import Value
from lite_core.sizes import round_up
from lite_cpu.command_buffer import Record

_PANEL_COLUMNS = 32


def widened(parts: np.ndarray) -> np.ndarray:
    return (parts.astype(np.uint32) << 16).view(np.float32).sum(-1)


def _widened_type(parts: TensorType) -> TensorType:
    return TensorType(np.float32, parts.shape[:-1])


@attrs.frozen(eq=False, repr=False)
class Bfloat16ConvParam(ops.ConvParam):
    padded_channels: int = attrs.field(kw_only=True)

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        return super().infer(x, _widened_type(weight), bias)

    def on_planes(self, x: np.ndarray, *weights: np.ndarray) -> np.ndarray:
        return super().on_planes(x, widened(weights[0]), *weights[1:])


@attrs.frozen(eq=False, repr=False)
class Bfloat16FcParam(ops.FcParam):
    padded_channels: int = attrs.field(kw_only=True)

    def infer(self, x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
        return super().infer(x, _widened_type(weight), bias)

    def reference(self, x: np.ndarray, weight: np.ndarray, bias: np.ndarray | int = 0) -> np.ndarray:
        return super().reference(x, widened(weight), bias)


def weight_fields(weight: Value, groups: int, channels: int, device: Device) -> Record:
    """Pack the weight of either kind of layer, as native/bfloat16.h describes."""
    packed = packed_weight(weight, device, ("bfloat16", groups), functools.partial(_as_panels, groups, channels))
    return {"weight": packed, "bfloat16_parts": weight.shape[-1], "padded_channels": channels}


def _as_panels(groups: int, padded_channels: int, weight: np.ndarray) -> np.ndarray:
    if weight.ndim == 3:
        weight = weight.swapaxes(0, 1)
    outputs, channels, *_, parts = weight.shape
    columns = outputs // groups
    by_tap = weight.reshape(groups, columns, channels, -1, parts).transpose(4, 0, 1, 3, 2)
    padded = np.zeros(
        (parts, groups, round_up(columns, _PANEL_COLUMNS), by_tap.shape[3], padded_channels), weight.dtype
    )
    padded[:, :, :columns, :, :channels] = by_tap
    words = padded.reshape(parts, -1, _PANEL_COLUMNS, by_tap.shape[3] * padded_channels).view(f"u{2 * weight.itemsize}")
    return np.ascontiguousarray(words.transpose(1, 3, 0, 2)).view(weight.dtype)
