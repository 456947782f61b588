"""Laying out weights of a few bits in the strips that native/packed/product.h describes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from lite_core import ops
from lite_core.backend import Device, View, packed_weight
from lite_core.graph import Value
from lite_core.sizes import round_up, static
from lite_cpu.command_buffer import Record
from lite_cpu.commands import LoadTimeCommands

QUANTISED_BLOCK_SIZES = (16, 32, 64, 128, 256)
"""The blocks in which kernels can quantise a product's input."""

_WORD_BYTES = 4


def _as_strips(rows: np.ndarray, *, device: Device, lanes: int, length: int, together: int = 1) -> np.ndarray:
    """Rows padded to `length`, and interleaved `lanes` at a time, in units of `together` elements."""
    padding = [(0, -len(rows) % lanes), (0, length - rows.shape[1])]
    padded = np.ascontiguousarray(np.pad(rows, padding) if any(after for _, after in padding) else rows)
    unit_bytes = together * rows.itemsize
    units = padded.view(np.uint32 if unit_bytes == _WORD_BYTES else f"V{unit_bytes}")
    strips = device.allocate(units.nbytes).view(units.dtype).reshape(-1, length // together, lanes)
    np.copyto(strips.swapaxes(1, 2), units.reshape(-1, lanes, length // together))
    return strips.view(rows.dtype)


def refuses_format(packing: ops.BlockFormat, length: int, weight: Value) -> str | None:
    if not weight.type.size or not length:
        return "the weight is empty"
    blocks, block_bits = packing.blocks(length), packing.block_size * packing.bits
    if blocks > 1 and (block_bits % (8 * _WORD_BYTES) or static(weight.shape[1]) * 8 > blocks * block_bits):
        return "takes blocks of whole 32-bit words, and no padding beyond the last"
    return None


def packed_rows(at_load: LoadTimeCommands, packing: ops.BlockFormat, length: int, weights: Sequence[Value]) -> Record:
    """`weights` are the packed rows, their scales and their zero points."""
    values, scale, zero_point = weights
    device, lanes = at_load.device, at_load.processor.lanes
    (count, row_bytes), blocks = map(static, values.shape), packing.blocks(length)
    block_size = packing.block_size
    if blocks == 1:  # a power of two, if it is short, so that the input can still be quantised
        stored = row_bytes * 8 // packing.bits
        block_size = next((size for size in QUANTISED_BLOCK_SIZES if size >= stored), static(round_up(stored, 32)))

    def strips(weight: Value, length: int, together: int = 1) -> View:
        arrange = functools.partial(_as_strips, device=device, lanes=lanes, length=length, together=together)
        return packed_weight(weight, device, ("strips", length, together), arrange)

    fields: Record = {"count": count, "length": length, "bits": packing.bits, "blocks": blocks}
    offsets = zero_point.constant
    if offsets.min() == offsets.max():
        fields["zero_point"] = float(offsets.flat[0])
    elif offsets.dtype in (values.dtype, np.float32):
        fields |= {"zero_points": strips(zero_point, blocks), "has_float_zero_points": offsets.dtype == np.float32}
    else:
        floats = _as_strips(offsets.astype(np.float32), device=device, lanes=lanes, length=blocks)
        fields |= {"zero_points": View.of_constant(floats, device), "has_float_zero_points": True}
    return fields | {
        "values": strips(values, blocks * block_size * packing.bits // 8, _WORD_BYTES),
        "scales": strips(scale, blocks),
        "codebook": View.of_constant(np.array(packing.codebook, np.float32), device) if packing.codebook else None,
        "block_size": block_size,
        "is_signed": values.dtype == np.int8,
    }
