"""Recovering a quantised layer's integer weights from their dequantised floats, and packing them."""

from __future__ import annotations

import numpy as np

from lite_core.graph import numerics
from lite_cpu.command_buffer import Record
from lite_cpu.commands import LoadTimeCommands
from lite_cpu.params import Quantisation

BYTES, SHORTS = 4, 2
"""How many quantised values of each type fill a 32-bit word."""

_MOST_LEVELS = 255
_MOST_SUMMED_BYTES = 2**24 // 255  # kernels add up a row of the input in float32
_SAMPLE = 8
_BLOCK = 1 << 15  # elements, so that the temporaries stay in the cache
# Guesses at the quantised value of a row's largest weight, the usual ones first. Zero stands for a scale of 1.
_GUESSES = [np.array(group, np.float32) for group in ([0, 127], [*range(126, 0, -1), *range(128, _MOST_LEVELS + 1)])]


def as_integers(
    weight: np.ndarray, quantisation: Quantisation, groups: int, widths: list[int], at_load: LoadTimeCommands
) -> Record:
    """A layer's `weight` and `quantisation` fields, for weight[out, in, *window]. Empty if it has to stay in floats.

    `widths` are those of `BYTES` and `SHORTS` that the caller can use, best first.
    """
    scale, lowest, span = quantisation
    low, high = (-span, span) if lowest is None else (min(lowest, 0), max(lowest + span, 0))
    most = at_load.processor.most_integers_per_word
    widths = [width for width in widths if width <= most and weight.shape[1] % width == 0]
    fits = weight.size and max(-low, high) <= 2 * _MOST_LEVELS
    if not (widths and fits) or (found := _requantise(weight.reshape(len(weight), -1))) is None:
        return {}
    integers, scales = found
    least, greatest = int(integers.min()), int(integers.max())
    are_bytes = -128 <= least <= greatest <= 127
    offsets = None if are_bytes or BYTES not in widths else _byte_offsets(integers)
    fits_bytes = (span if lowest is None else high - low) <= 255 and (are_bytes or offsets is not None)
    width = next((width for width in widths if width == SHORTS or fits_bytes), None)
    may_overflow = integers.shape[1] * max(-least, greatest) * max(-low, high) >= 2**31
    if width is None or (may_overflow and np.abs(integers).sum(1, np.int64).max() * max(-low, high) >= 2**31):
        return {}
    if not numerics.is_in_range(scales, np.float32):  # or their product with the input's scale might overflow
        return {}
    weight_sums, offsets = integers.sum(1, np.int32), offsets if width == BYTES else None
    if offsets is not None:
        integers -= offsets[:, None]
    by_tap = integers.reshape(*weight.shape[:2], -1).swapaxes(1, 2)
    words = by_tap.astype(np.int8 if width == BYTES else np.int16, order="C").reshape(len(weight), -1).view(np.float32)
    packed = at_load.packed(at_load.borrow(words), groups, words.shape[1], len(words) // groups, transposed=True)
    fields = {
        "per_word": width,
        "zero_point": 0 if width == SHORTS else -1 if lowest is None else -low,
        "inverse_scale": 1 / scale,
        "weight_sums": at_load.constant(weight_sums, np.int32),
        "weight_offsets": None if offsets is None else at_load.constant(offsets, np.int32),
        "sum_scales": at_load.constant(scales * scale),
    }
    return {"weight": packed, "quantisation": fields}


def _byte_offsets(rows: np.ndarray) -> np.ndarray | None:
    """What to subtract from each row to fit signed bytes, as weights with a zero point do. None if one is too wide."""
    offsets = rows.min(1) + 128
    return offsets if (rows.max(1) - offsets).max() <= 127 and rows.shape[1] <= _MOST_SUMMED_BYTES else None


@np.errstate(all="ignore")
def _requantise(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Quantised values and a scale for each row, if their product is `rows` to within float32's rounding."""
    largest = np.maximum(rows.max(1), -rows.min(1))
    if not np.isfinite(largest).all():
        return None
    integers, scales = np.zeros_like(rows, np.int16), np.ones(len(rows), np.float32)
    is_pending, rows_per_block = largest != 0, max(_BLOCK // rows.shape[1], 1 if rows.flags.c_contiguous else 128)
    for levels in _GUESSES:
        if not (pending := np.flatnonzero(is_pending)).size:
            break
        guesses = np.where(levels, largest[pending, None] / levels, np.float32(1))
        is_likely = _quantise(rows[pending, None, :_SAMPLE], guesses)[1] & (
            largest[pending, None] / guesses < _MOST_LEVELS + 0.5
        )
        for column in np.flatnonzero(is_likely.any(0)):
            likely = np.flatnonzero(is_likely[:, column] & is_pending[pending])
            for start in range(0, len(likely), rows_per_block):
                part = likely[start : start + rows_per_block]
                block, guess = _as_index(pending[part]), guesses[part, column]
                integers[block], fits = _quantise(rows[block], guess)
                scales[block], is_pending[block] = guess, ~fits
    return None if is_pending.any() else (integers, scales)


def _as_index(positions: np.ndarray) -> np.ndarray | slice:
    """A slice where the sorted positions have no gap, which spares a copy."""
    return slice(positions[0], positions[-1] + 1) if positions[-1] - positions[0] < len(positions) else positions


def _quantise(rows: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows quantised with these scales, and for each row whether that loses nothing."""
    quotients = rows / scales[..., None]
    whole = np.rint(quotients)
    return whole, (np.abs(quotients - whole) <= 1e-6 * np.abs(whole)).all(-1)
