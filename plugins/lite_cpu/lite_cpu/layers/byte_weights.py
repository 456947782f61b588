"""Packing constant weights for the byte GEMM, in the layout that native/byte_gemm.h describes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable

import numpy as np

from lite_core.backend import Device, View, packed_weight
from lite_core.graph import Value
from lite_core.records import frozen
from lite_core.sizes import round_up, static
from lite_cpu.processor import ByteGemm

Arrange = Callable[[np.ndarray], np.ndarray]
_SUMMARY_HEAD = 4  # the numbers of a ByteSummary before its column sums


@frozen
class ByteWeights:
    panels: View
    summaries: View
    column_sums: np.ndarray
    """int32[matrices, columns]: the sum of each column's signed weights."""


def pack_byte_weights(weight: Value, device: Device, gemm: ByteGemm, layout: Hashable, as_runs: Arrange) -> ByteWeights:
    """Pack a constant of bytes, which takes the place of the original. 128 is subtracted from unsigned ones.

    `as_runs` lays the weight out as [matrices, columns, taps, depth]. It may only move elements and add zeros, and
    `layout` names all that it depends on. The depth is then padded to the GEMM's granule.
    """
    flip = np.uint8(0x80 if weight.dtype == np.uint8 else 0)

    @functools.cache
    def pack() -> tuple[np.ndarray, ...]:
        return _packed(gemm, as_runs((weight.constant ^ flip).view(np.int8) if flip else weight.constant), device)

    summaries = weight.prepared((gemm, layout, "summaries"), lambda: pack()[1])
    column_sums = weight.prepared((gemm, layout, "column sums"), lambda: pack()[2])
    restore = functools.partial(_restored, gemm, as_runs, weight.type.shape, weight.dtype, flip)
    stored = packed_weight(weight, device, (gemm, layout), lambda _: pack()[0], restore)
    return ByteWeights(stored, View.of_constant(summaries, device), column_sums)


def _packed(gemm: ByteGemm, runs: np.ndarray, device: Device) -> tuple[np.ndarray, ...]:
    """The panels of each matrix, its summary, and the column sums in that."""
    if padding := gemm.padded_depth(runs.shape[3]) - runs.shape[3]:
        runs = np.pad(runs, [(0, 0), (0, 0), (0, 0), (0, padding)])
    count, columns, taps, depth = runs.shape
    size = static(round_up(columns, gemm.column_granule)) * taps * depth
    panels = device.allocate(count * size)[: count * size].view(np.int8).reshape(count, size)
    summaries = np.empty((count, _SUMMARY_HEAD + columns + taps * depth // 4), np.int32)
    for arrays in zip(runs.reshape(count, columns, taps * depth), panels, summaries):
        gemm.pack(*arrays)
    return panels, summaries, summaries[:, _SUMMARY_HEAD : _SUMMARY_HEAD + columns]


def _restored(
    gemm: ByteGemm, as_runs: Arrange, shape: tuple[int, ...], dtype: np.dtype, flip: np.uint8, packed: np.ndarray
) -> np.ndarray:
    positions = as_runs(np.arange(1, math.prod(shape) + 1, dtype=np.uint32).reshape(shape))
    count, columns, taps, depth = positions.shape
    column_bytes = taps * gemm.padded_depth(depth)
    panel_bytes = gemm.panel_columns * column_bytes
    by_column = [
        panel.reshape(count, column_bytes // gemm.interleaved, -1, gemm.interleaved).swapaxes(1, 2)
        for panel in np.split(packed, range(panel_bytes, packed.shape[1], panel_bytes), axis=1)
    ]
    runs = np.concatenate(by_column, axis=1)[:, :columns].reshape(count, columns, taps, -1)
    elements = np.empty(math.prod(shape) + 1, np.uint8)
    elements[positions] = runs[..., :depth].view(np.uint8) ^ flip
    return elements[1:].view(dtype).reshape(shape)
