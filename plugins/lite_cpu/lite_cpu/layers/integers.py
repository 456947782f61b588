"""Multiplying a quantised layer's operands as the small integers that they stand for."""

from __future__ import annotations

import numpy as np

from lite_core.graph import numerics
from lite_cpu.command_buffer import Record
from lite_cpu.commands import LoadTimeCommands
from lite_cpu.params import Quantisation

BYTES, SHORTS = 4, 2
"""How many codes fill a word of 32 bits."""

_MOST_LEVELS = 255
_SAMPLE = 8


def as_integers(
    weight: np.ndarray, quantisation: Quantisation, groups: int, widths: list[int], at_load: LoadTimeCommands
) -> Record:
    """A layer's `weight` and `codes`, for weight[out, *window, in]. Empty if it has to stay in floats.

    `widths` are the codes to a word that the caller can use, best first.
    """
    low, high = (
        (-quantisation.span, quantisation.span)
        if quantisation.low is None
        else (min(quantisation.low, 0), max(quantisation.low + quantisation.span, 0))
    )
    widths = [
        width for width in widths if width <= at_load.processor.most_integers_per_word and weight.shape[-1] % width == 0
    ]
    fits = weight.size and max(-low, high) <= 2 * _MOST_LEVELS
    if not (widths and fits) or (found := _whole_multiples(weight.reshape(len(weight), -1))) is None:
        return {}
    codes, steps = found
    fits_bytes = (
        quantisation.span if quantisation.low is None else high - low
    ) <= 255 and -128 <= codes.min() <= codes.max() <= 127
    width = next((width for width in widths if width == SHORTS or fits_bytes), None)
    if width is None or np.abs(codes).sum(1, np.int64).max() * max(-low, high) >= 2**31:
        return {}
    if not numerics.is_in_range(steps, np.float32):  # or their product with the input's step might overflow
        return {}
    words = codes.astype(np.int8 if width == BYTES else np.int16, order="C").view(np.float32)
    packed = at_load.packed(at_load.borrow(words), groups, words.shape[1], len(words) // groups, transposed=True)
    fields = {
        "per_word": width,
        "zero_point": 0 if width == SHORTS else -1 if quantisation.low is None else -low,
        "inverse_scale": 1 / quantisation.scale,
        "weight_sums": at_load.constant(codes.sum(1, np.int32), np.int32),
        "sum_scales": at_load.constant(steps * quantisation.scale),
    }
    return {"weight": packed, "quantisation": fields}


def _whole_multiples(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Small integers, and a step for each row, whose product is `rows` to within float32's rounding."""
    largest = np.abs(rows).max(1)
    if not np.isfinite(largest).all():
        return None
    codes, steps = np.zeros(rows.shape, np.int16), np.ones(len(rows), np.float32)
    pending = np.flatnonzero(largest)
    # The usual cases come first: weights that are whole already, then those that fill a signed byte.
    for levels in (None, *range(127, 0, -1), *range(128, _MOST_LEVELS + 1)):
        if not len(pending):
            break
        guess = np.ones(len(pending), np.float32) if levels is None else largest[pending] / np.float32(levels)
        likely = _nearest(rows[pending, :_SAMPLE], guess)[1]
        whole, fits = _nearest(rows[pending[likely]], guess[likely])
        found = np.flatnonzero(likely)[fits]
        codes[pending[found]], steps[pending[found]] = whole[fits], guess[found]
        pending = np.delete(pending, found)
    return None if len(pending) else (codes, steps)


def _nearest(rows: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest whole numbers of steps, and for each row whether they are small and as good as exact."""
    with np.errstate(all="ignore"):
        counts = rows / steps[:, None]
        whole = np.rint(counts)
        sizes = np.abs(whole)
        return whole, ((np.abs(counts - whole) <= 1e-6 * sizes) & (sizes <= _MOST_LEVELS)).all(1)
