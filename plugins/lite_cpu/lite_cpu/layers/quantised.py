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
_SAMPLE = 8


def as_integers(
    weight: np.ndarray, quantisation: Quantisation, groups: int, widths: list[int], at_load: LoadTimeCommands
) -> Record:
    """A layer's `weight` and `quantisation` fields, for weight[out, *window, in]. Empty if it has to stay in floats.

    `widths` are those of `BYTES` and `SHORTS` that the caller can use, best first.
    """
    scale, lowest, span = quantisation
    low, high = (-span, span) if lowest is None else (min(lowest, 0), max(lowest + span, 0))
    most = at_load.processor.most_integers_per_word
    widths = [width for width in widths if width <= most and weight.shape[-1] % width == 0]
    fits = weight.size and max(-low, high) <= 2 * _MOST_LEVELS
    if not (widths and fits) or (found := _requantise(weight.reshape(len(weight), -1))) is None:
        return {}
    integers, scales = found
    fits_bytes = (span if lowest is None else high - low) <= 255 and -128 <= integers.min() <= integers.max() <= 127
    width = next((width for width in widths if width == SHORTS or fits_bytes), None)
    if width is None or np.abs(integers).sum(1, np.int64).max() * max(-low, high) >= 2**31:
        return {}
    if not numerics.is_in_range(scales, np.float32):  # or their product with the input's scale might overflow
        return {}
    words = integers.astype(np.int8 if width == BYTES else np.int16, order="C").view(np.float32)
    packed = at_load.packed(at_load.borrow(words), groups, words.shape[1], len(words) // groups, transposed=True)
    fields = {
        "per_word": width,
        "zero_point": 0 if width == SHORTS else -1 if lowest is None else -low,
        "inverse_scale": 1 / scale,
        "weight_sums": at_load.constant(integers.sum(1, np.int32), np.int32),
        "sum_scales": at_load.constant(scales * scale),
    }
    return {"weight": packed, "quantisation": fields}


def _requantise(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Quantised values and a scale for each row, if their product is `rows` to within float32's rounding."""
    largest = np.abs(rows).max(1)
    if not np.isfinite(largest).all():
        return None
    integers, scales = np.zeros(rows.shape, np.int16), np.ones(len(rows), np.float32)
    pending = np.flatnonzero(largest)
    # Guess the quantised value of each row's largest weight. The usual cases come first: a scale of 1, then 127.
    for levels in (None, *range(127, 0, -1), *range(128, _MOST_LEVELS + 1)):
        if not len(pending):
            break
        guess = np.ones(len(pending), np.float32) if levels is None else largest[pending] / np.float32(levels)
        likely = _quantise(rows[pending, :_SAMPLE], guess)[1]
        whole, fits = _quantise(rows[pending[likely]], guess[likely])
        found = np.flatnonzero(likely)[fits]
        integers[pending[found]], scales[pending[found]] = whole[fits], guess[found]
        pending = np.delete(pending, found)
    return None if len(pending) else (integers, scales)


def _quantise(rows: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows quantised with these scales, and for each row whether its values are in range and lose nothing."""
    with np.errstate(all="ignore"):
        quotients = rows / scales[:, None]
        whole = np.rint(quotients)
        sizes = np.abs(whole)
        return whole, ((np.abs(quotients - whole) <= 1e-6 * sizes) & (sizes <= _MOST_LEVELS)).all(1)
