"""A weight that is several others side by side, from which the weight store can get each of those back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from lite_core.graph.ir import Value
from lite_core.types import TensorType


class JoinedConstant(Value):
    __slots__ = ("parts",)

    def __init__(self, arrays: Sequence[np.ndarray], axis: int) -> None:
        joined = np.concatenate(arrays, axis)
        super().__init__(TensorType(joined.dtype, joined.shape), None, constant=joined)
        ends = itertools.accumulate((array.shape[axis] for array in arrays), initial=0)
        places = [(*[slice(None)] * axis, slice(*span)) for span in itertools.pairwise(ends)]
        self.parts = list(zip(arrays, places))
        """Each array, with the index of its place."""
