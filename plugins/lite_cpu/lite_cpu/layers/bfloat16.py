"""Packing the weights of layers that multiply bfloat16."""

from __future__ import annotations

import functools

import numpy as np

from lite_core.backend import Device, packed_weight
from lite_core.graph import Value
from lite_cpu.command_buffer import Record

_PANEL_COLUMNS = 32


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
        (parts, groups, columns + -columns % _PANEL_COLUMNS, by_tap.shape[3], padded_channels), weight.dtype
    )
    padded[:, :, :columns, :, :channels] = by_tap
    words = padded.reshape(parts, -1, _PANEL_COLUMNS, by_tap.shape[3] * padded_channels).view(f"u{2 * weight.itemsize}")
    return np.ascontiguousarray(words.transpose(1, 3, 0, 2)).view(weight.dtype)
