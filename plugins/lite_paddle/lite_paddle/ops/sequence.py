"""Ops on sequences: rows laid end to end, with int64 offsets that say where each sequence starts."""

from typing import Any

import attrs
import numpy as np

from lite_core import InputError, Param, TensorType
from lite_core.sizes import Dim


def checked_lengths(offsets: np.ndarray, rows: Any) -> np.ndarray:
    lengths = np.diff(offsets)
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != rows or (lengths < 0).any():
        raise InputError(f"the LoD {offsets.tolist()} does not divide {rows} rows into sequences")
    return lengths


@attrs.frozen
class SequenceOfRowParam(Param):
    """For each of `rows` rows, the number of its sequence. LoD arithmetic is shape arithmetic, not a placement."""

    ops = ("sequence_of_row",)
    is_control = True

    rows: Dim

    def infer(self, offsets: TensorType) -> TensorType:
        return TensorType(np.int64, [self.rows])

    def reference(self, offsets: np.ndarray) -> np.ndarray:
        return np.repeat(np.arange(len(offsets) - 1), checked_lengths(offsets, self.rows))
