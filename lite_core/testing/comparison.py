"""Comparing a result with what it should be."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lite_core.testing.guards import POISON


def magnitude(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def compare(got: Any, want: Any, tolerance: float, least_magnitude: float = 1e-30) -> tuple[float, str | None]:
    """The worst difference relative to the largest expected magnitude, and what is wrong if anything is."""
    if isinstance(want, tuple | list):
        if len(got) != len(want):
            return math.inf, f"it gave {len(got)} results or slots, not {len(want)}"
        outcomes = [compare(a, b, tolerance) for a, b in zip(got, want)]
        return max(outcomes, key=lambda outcome: (outcome[1] is not None, outcome[0]), default=(0.0, None))
    if got is None or want is None:
        return (0.0, None) if got is want else (math.inf, "a slot is empty that should not be, or the reverse")
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape or got.dtype.kind != want.dtype.kind:
        return math.inf, f"it gave {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    agree = (got == want) | ((got != got) & (want != want))
    if agree.all():
        return 0.0, None
    with np.errstate(all="ignore"):
        gaps = np.where(agree, 0, np.abs(got.astype(np.float64) - want))
        gaps = np.where(np.isnan(gaps), np.inf, gaps) / max(magnitude(want), least_magnitude)
    wrong = gaps > tolerance if want.dtype.kind == "f" else ~agree
    if not wrong.any():
        return float(gaps.max()), None
    where = np.unravel_index((gaps if want.dtype.kind == "f" else wrong).argmax(), want.shape)
    problem = f"at {list(map(int, where))} it gave {got[where]!s}, not {want[where]!s}"
    problem += f" ({wrong.sum()} of {wrong.size} elements are wrong)"
    if set(got[wrong].tobytes()) == {POISON}:
        problem += ". It left them unwritten, or took them from memory that is uninitialised or out of bounds"
    return float(gaps.max()), problem


class Tally:
    """Compares what one value holds over several calls.

    A call may leave a single element, which may be near zero by chance. So the largest magnitude so far counts.
    """

    def __init__(self, tolerance: float) -> None:
        self.worst = 0.0
        self._tolerance, self._magnitude = tolerance, 1e-30

    def problem(self, got: np.ndarray, want: np.ndarray) -> str | None:
        difference, problem = compare(got, want, self._tolerance, self._magnitude)
        self.worst, self._magnitude = max(self.worst, difference), max(self._magnitude, magnitude(want))
        return problem
