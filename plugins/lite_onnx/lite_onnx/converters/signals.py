"""Fourier transforms and their windows."""

import math
from collections.abc import Sequence

import numpy as np

from lite_core import ModelError
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import less
from lite_onnx.converters.common import FLOAT32, one_size, per_axis, resolve_axes, scalar, sizes_around
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation
from lite_onnx.ops import FourierParam, MelWeightsParam


@converts("DFT")
def dft(
    b: GraphBuilder,
    x: Value,
    length: Value | None,
    axis: Value | None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    [along] = resolve_axes(b, [-2 if axis is None else one_size(b, axis, "axis")], x.rank)
    b.require(less(along, x.rank - 1), "the last axis holds the parts of a number, and cannot be transformed")
    outer, size, inner = sizes_around(x.shape[:-1], along)
    points = one_size(b, length, "length") if length else 2 * (size - 1) if inverse and onesided else size
    rows = b.transpose(b.reshape(x, (outer, size, inner, x.shape[-1])), (0, 2, 1, 3))
    y = b.transpose(b.apply(FourierParam(points, inverse, onesided), rows), (0, 2, 1, 3))
    return b.reshape(y, (*per_axis([along], [y.shape[1]], x.shape[:-1]), y.shape[-1]))


@converts("STFT")
def stft(
    b: GraphBuilder, signal: Value, step: Value, window: Value | None, length: Value | None, *, onesided: bool = True
) -> Value:
    if window is None and length is None:
        raise ModelError("it needs a window or a frame length")
    signal = b.unsqueeze(signal, [2]) if signal.rank == 2 else signal
    hop, points = one_size(b, step, "step"), window.shape[0] if window else one_size(b, length or step, "length")
    b.require(less(0, hop) * less(points, signal.shape[1] + 1), "{} has no frames of {}", signal.shape, points)
    starts = b.mul(b.arange((signal.shape[1] - points) // hop + 1), hop)
    frames = b.gather(signal, b.add(b.unsqueeze(starts, [1]), b.arange(points)), 1)
    frames = b.mul(frames, b.unsqueeze(window, [1])) if window else frames
    return b.apply(FourierParam(points, False, onesided), frames)


def _cosine_window(b: GraphBuilder, size: Value, terms: Sequence[float], periodic: bool, dtype: np.dtype) -> Value:
    count = one_size(b, size, "size")
    float_type = np.float64 if isinstance(count, int) or dtype == np.float64 else np.float32
    angle = b.div(b.mul(b.cast(b.arange(count), float_type), 2 * math.pi), count - (not periodic))
    total = b.constant(terms[0], float_type)
    for harmonic, weight in enumerate(terms[1:], 1):
        total = b.add(total, b.mul(b.unary("cos", b.mul(angle, harmonic)), weight))
    return b.cast(total, dtype)


@converts("HannWindow", "BlackmanWindow")
def fixed_window(
    b: GraphBuilder, size: Value, *, op: Operation, output_datatype: np.dtype = FLOAT32, periodic: bool = True
) -> Value:
    terms = (0.5, -0.5) if op.type == "HannWindow" else (0.42, -0.5, 0.08)
    return _cosine_window(b, size, terms, periodic, output_datatype)


@converts("HammingWindow")
def hamming_window(
    b: GraphBuilder,
    size: Value,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: np.dtype = FLOAT32,
    periodic: bool = True,
) -> Value:
    return _cosine_window(b, size, (alpha, -beta), periodic, output_datatype)


@converts("MelWeightMatrix")
def mel_weights(
    b: GraphBuilder,
    bins: Value,
    length: Value,
    rate: Value,
    low: Value,
    high: Value,
    *,
    output_datatype: np.dtype = FLOAT32,
) -> Value:
    param = MelWeightsParam(one_size(b, bins, "number of bins"), one_size(b, length, "length"))
    return b.cast(b.apply(param, *(scalar(b, value) for value in (rate, low, high))), output_datatype)
