"""Packing constant weights for the byte GEMM, in the layout that native/byte_gemm.h describes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable

import attrs
import numpy as np

from lite_core.backend import Device, View, packed_weight
from lite_core.graph import Value
from lite_core.sizes import round_up
from lite_cpu.processor import ByteGemm

Arrange = Callable[[np.ndarray], np.ndarray]


@attrs.frozen
class ByteWeights:
    panels: View
    plans: View | None
    column_sums: np.ndarray
    """int32[matrices, columns]: the sum of each column's signed weights."""


def pack_byte_weights(weight: Value, device: Device, gemm: ByteGemm, layout: Hashable, as_runs: Arrange) -> ByteWeights:
    """Pack a constant of bytes, which takes the place of the original. 128 is subtracted from unsigned ones.

    `as_runs` lays the weight out as [matrices, columns, taps, depth]. It may only move elements and add zeros, and
    `layout` names all that it depends on. The depth is then padded to the GEMM's granule.
    """
    array = weight.constant
    flip = np.uint8(0x80 if array.dtype == np.uint8 else 0)
    runs = as_runs((array ^ flip).view(np.int8) if flip else array)
    restore = functools.partial(_restored, gemm, as_runs, array.shape, array.dtype, flip)
    panels = packed_weight(weight, device, (gemm, layout), lambda _: _as_panels(gemm, runs), restore)
    return ByteWeights(panels, None, runs.sum((2, 3), np.int32))


def _as_panels(gemm: ByteGemm, runs: np.ndarray) -> np.ndarray:
    matrices, columns, taps, depth = runs.shape
    shape = matrices, round_up(columns, gemm.column_granule), taps, gemm.padded_depth(depth)
    padded = np.zeros(shape, runs.dtype)
    padded[:, :columns, :, :depth] = runs
    words = padded.reshape(*shape[:2], -1).view(f"V{gemm.interleaved * runs.itemsize}")
    panels = np.split(words, range(gemm.panel_columns, shape[1], gemm.panel_columns), axis=1)
    return np.concatenate([panel.swapaxes(1, 2).reshape(matrices, -1) for panel in panels], axis=1).view(runs.dtype)


def _restored(
    gemm: ByteGemm, as_runs: Arrange, shape: tuple[int, ...], dtype: np.dtype, flip: np.uint8, panels: np.ndarray
) -> np.ndarray:
    positions = _as_panels(gemm, as_runs(np.arange(1, math.prod(shape) + 1, dtype=np.uint32).reshape(shape)))
    elements = np.empty(math.prod(shape) + 1, np.uint8)
    elements[positions] = panels.view(np.uint8) ^ flip
    return elements[1:].view(dtype).reshape(shape)
