"""Numerical routines that are one NumPy call."""

from typing import Any

import attrs
import numpy as np

from lite_core import InputError, Param, TensorType
from lite_core.ops import resolve_axis
from lite_core.sizes import Dim, data_dependent, less, require, require_equal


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


@attrs.frozen
class InverseParam(Param):
    """The inverses of the matrices in the last two axes."""

    ops = ("inverse",)

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank >= 2 and x.dtype.kind == "f", "{} does not hold matrices of floats", x)
        require_equal(x.shape[-2], x.shape[-1], "the matrices of {} are not square", x.shape)
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        try:
            return np.linalg.inv(x.astype(np.float64))
        except np.linalg.LinAlgError:
            raise InputError("a matrix is singular") from None


@attrs.frozen
class FourierParam(Param):
    """The discrete Fourier transform over `axes` of a real and an imaginary part. `norm` is as in NumPy."""

    ops = ("fft", "ifft")

    axes: tuple[int, ...]
    norm: str

    def infer(self, real: TensorType, imaginary: TensorType) -> tuple[TensorType, TensorType]:
        for axis in self.axes:
            require(less(0, real.shape[resolve_axis(axis, real.rank)]), "axis {} of {} is empty", axis, real.shape)
        return real, real

    def reference(self, real: np.ndarray, imaginary: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        result = getattr(np.fft, self.op + "n")(real + 1j * imaginary, axes=self.axes, norm=self.norm)
        return result.real, result.imag


@attrs.frozen
class RandomParam(Param):
    """Numbers drawn between two bounds, or around a mean with a deviation. With seed 0 each call draws anew."""

    ops = ("uniform", "gaussian", "randint")
    is_pure = False

    shape: tuple[Dim, ...]
    dtype: np.dtype
    first: float
    second: float
    seed: int

    def infer(self) -> TensorType:
        least = {"uniform": self.first, "gaussian": 0, "randint": self.first + 1}[self.op]
        require(
            least <= self.second < np.inf and np.isfinite(self.first),
            "{} and {} describe no distribution",
            self.first,
            self.second,
        )
        return TensorType(self.dtype, self.shape)

    def reference(self) -> np.ndarray:
        generator: Any = np.random.default_rng(abs(self.seed) or None)
        draw = {"uniform": generator.uniform, "gaussian": generator.normal, "randint": generator.integers}[self.op]
        return draw(self.first, self.second, self.shape)
