"""Numerical routines that are one NumPy call."""

import attrs
import numpy as np

from lite_core import Param, TensorType
from lite_core.ops import resolve_axis
from lite_core.sizes import data_dependent


@attrs.frozen
class RunningParam(Param):
    """Running products, or logarithms of running sums of exponentials, along `axis`."""

    ops = ("cumprod", "logcumsumexp")

    axis: int

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return (np.multiply if self.op == "cumprod" else np.logaddexp).accumulate(x, self.axis)


@attrs.frozen
class UniqueParam(Param):
    """For the distinct slices along `axis`: where each first occurs, which one every slice is, and their counts.

    They are in ascending order if `is_sorted`, else in order of appearance.
    """

    ops = ("unique",)

    axis: int
    is_sorted: bool

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        distinct = TensorType(np.int64, [data_dependent("distinct")])
        return distinct, TensorType(np.int64, [x.shape[resolve_axis(self.axis, x.rank)]]), distinct

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        _, firsts, inverse, counts = np.unique(x, True, True, True, axis=self.axis)
        order = np.arange(len(firsts)) if self.is_sorted else np.argsort(firsts)
        return firsts[order], np.argsort(order)[inverse.ravel()], counts[order]
