"""Ops that only ONNX has and no backend speeds up. The `host` target runs their NumPy references."""

from __future__ import annotations

import attrs
import numpy as np

from lite_core import InputError, Param, ShapeError, TensorType
from lite_core.sizes import Dim, less, require, require_equal, static


def _expect_floats(x: TensorType) -> None:
    require(x.dtype.kind == "f", "it is not defined for {}", x.dtype)


@attrs.frozen(eq=False, repr=False)
class BitCastParam(Param):
    """The same bits as another type of the same width."""

    ops = ("bit_cast",)

    dtype: np.dtype

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype.itemsize != self.dtype.itemsize:
            raise ShapeError(f"{x.dtype} and {self.dtype} differ in width")
        return TensorType(self.dtype, x.shape)

    def reference(self, x: np.ndarray) -> np.ndarray:
        return x != 0 if self.dtype == np.bool_ else x.view(self.dtype)


@attrs.frozen(eq=False, repr=False)
class CategoricalParam(Param):
    """Samples from softmax(logits) for each row, given uniform draws[rows, samples] in [0, 1).

    A class whose logit is not finite is never picked.
    """

    ops = ("categorical",)

    dtype: np.dtype

    def infer(self, logits: TensorType, draws: TensorType) -> TensorType:
        _expect_floats(logits)
        require(self.dtype in (np.int32, np.int64), "classes are int32 or int64, not {}", self.dtype)
        require(less(0, logits.shape[1]), "{} holds no classes", logits.shape)
        return TensorType(self.dtype, draws.shape)

    def reference(self, logits: np.ndarray, draws: np.ndarray) -> np.ndarray:
        finite = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
        totals = np.exp(finite - finite.max(1, keepdims=True)).cumsum(1)
        if np.isnan(totals[:, -1]).any():
            raise InputError("a row has no finite logit, so no class can be drawn from it")
        picks = [np.searchsorted(row[:-1], own * row[-1], side="right") for row, own in zip(totals, draws)]
        return np.reshape(picks, draws.shape)


@attrs.frozen(eq=False, repr=False)
class DeterminantParam(Param):
    """The determinant of the matrices in the last two axes."""

    ops = ("determinant",)

    def infer(self, x: TensorType) -> TensorType:
        _expect_floats(x)
        require(x.rank >= 2, "{} holds no matrices", x.shape)
        require_equal(x.shape[-2], x.shape[-1], "the matrices in {} are not square", x.shape)
        return x.with_shape(x.shape[:-2])

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.det(x.astype(np.float64))


@attrs.frozen(eq=False, repr=False)
class FourierParam(Param):
    """The transform of `length` points along the last axis but one. The last holds (real) or (real, imaginary).

    With `onesided`, a real signal gives half of its spectrum, and the inverse gives that signal back.
    """

    ops = ("dft",)

    length: Dim
    inverse: bool
    onesided: bool

    def infer(self, x: TensorType) -> TensorType:
        _expect_floats(x)
        parts = (1 + self.inverse,) if self.onesided else (1, 2)
        require(x.rank >= 2 and x.shape[-1] in parts, "the last axis of {} must be one of {}", x.shape, parts)
        require(less(0, self.length), "a transform cannot have {} points", self.length)
        if not self.onesided:
            return x.with_shape((*x.shape[:-2], self.length, 2))
        return x.with_shape((*x.shape[:-2], *((self.length, 1) if self.inverse else (self.length // 2 + 1, 2))))

    def reference(self, x: np.ndarray) -> np.ndarray:
        signal = x.astype(np.float64)
        signal = signal[..., 0] if x.shape[-1] == 1 else signal[..., 0] + 1j * signal[..., 1]
        transform = getattr(np.fft, "i" * self.inverse + "r" * self.onesided + "fft")
        y = transform(signal, self.length)
        return np.stack([y.real, y.imag], -1) if np.iscomplexobj(y) else y[..., None]


@attrs.frozen(eq=False, repr=False)
class MelWeightsParam(Param):
    """float32 [spectrum, bins]: triangles spaced evenly in mels. Inputs: the sample rate, and the edges in hertz."""

    ops = ("mel_weights",)

    bins: Dim
    length: Dim

    def infer(self, rate: TensorType, low: TensorType, high: TensorType) -> TensorType:
        require(less(0, self.bins) * less(0, self.length), "{} bins do not fit {} points", self.bins, self.length)
        return TensorType(np.float32, (self.length // 2 + 1, self.bins))

    def reference(self, rate: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        if not 0 <= low <= high <= rate / 2 or rate <= 0:
            raise InputError(f"{low} to {high} Hz is not a band at a sample rate of {rate}")
        bins, length = static(self.bins), static(self.length)
        lowest, highest = (np.log10(1 + float(edge) / 700) for edge in (low, high))
        mels = np.linspace(lowest, highest, bins + 2, endpoint=False)
        edges = (length + 1) * 700 * (10**mels - 1) // rate
        left, peak, right, row = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
        slope = np.where(row < peak, (row - left) / (peak - left), (right - row) / (right - peak))
        return np.where(row == peak, 1, np.where((row > left) & (row < right), slope, 0))
