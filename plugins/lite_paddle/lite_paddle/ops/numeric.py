"""Numerical routines that are one NumPy call."""

import attrs
import numpy as np

from lite_core import InputError, Param, TensorType
from lite_core.ops import resolve_axis
from lite_core.sizes import less, require, require_equal


@attrs.frozen(eq=False, repr=False)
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


@attrs.frozen(eq=False, repr=False)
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
