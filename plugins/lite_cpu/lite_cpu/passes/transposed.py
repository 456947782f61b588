"""Transposed convolutions as plain ones.

With stride s, output s * q + r reads the inputs up to q through every s-th tap from r. So one convolution gives all
the phases r as channels, and a copy interleaves them into the image, as in a sub-pixel convolution.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lite_core import ops
from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.sizes import Dim, ceil_div, maximum, same, static
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.fusion import FusedParam, layer_of
from lite_cpu.params import SparseConvParam

_OPS = ("conv2d_transpose", "fused_conv2d_transpose")
_NARROW = 8
"""So few output channels leave most of a vector idle."""


def _rearranged(b: Rewriter, weight: Value, arrange: Callable[[np.ndarray], np.ndarray]) -> Value:
    """`arrange` moves elements and adds zeros. A weight that is not constant is gathered to the same effect."""
    if weight.is_constant:
        return b.constant(arrange(weight.constant))
    shape = list(map(static, weight.shape))
    positions = arrange(np.arange(1, math.prod(shape) + 1).reshape(shape))
    return b.gather(b.concat([b.constant([0], weight.dtype), b.reshape(weight, [-1])], 0), b.constant(positions))


def _phase_dilations(param: ops.ConvTransposeParam) -> list[int]:
    """An axis of one phase keeps its dilation. On any other, the gaps between the taps become zeros."""
    return [dilation if stride == 1 else 1 for stride, dilation in zip(param.strides, param.dilations)]


def _phase_weights(weight: np.ndarray, param: ops.ConvTransposeParam) -> np.ndarray:
    """[in, out / groups, *window] to [groups * phases * out / groups, in / groups, *taps]."""
    (sy, sx), (dy, dx) = param.strides, map(operator.floordiv, param.dilations, _phase_dilations(param))
    inputs, outputs, height, width = weight.shape
    ty, tx = (height - 1) * dy // sy + 1, (width - 1) * dx // sx + 1
    spread = np.zeros((inputs, outputs, ty * sy, tx * sx), weight.dtype)
    spread[:, :, : (height - 1) * dy + 1 : dy, : (width - 1) * dx + 1 : dx] = weight
    split = spread.reshape(param.groups, -1, outputs, ty, sy, tx, sx)[:, :, :, ::-1, :, ::-1]
    return split.transpose(0, 4, 6, 2, 1, 3, 5).reshape(-1, inputs // param.groups, ty, tx)


def _phase_inputs(b: Rewriter, param: ops.ConvTransposeParam, weights: Sequence[Value]) -> list[Value]:
    def per_phase(bias: np.ndarray) -> np.ndarray:
        return np.tile(bias.reshape(param.groups, -1), math.prod(param.strides)).reshape(-1)

    arrangements = (lambda weight: _phase_weights(weight, param), per_phase)
    return [_rearranged(b, value, arrange) for value, arrange in zip(weights, arrangements)]


def _convolve(
    b: Rewriter, epilogue: Chain | None, x: Value, weights: Sequence[Value], is_present: np.ndarray, **fields: Any
) -> Value:
    """`is_present` is false where a weight is only padding. The others must be contiguous along the input channels."""
    param = ops.ConvParam(channels_last=True, **fields)
    if not is_present.all():
        first = is_present.argmax(1)
        spans = np.stack([first, first + is_present.sum(1)], -1).astype(np.int32)
        param = SparseConvParam(spans=spans.tobytes(), channels_last=True, **fields)
    return b.apply(FusedParam.of(param, epilogue), x, *weights)


def _interleave_phases(b: Rewriter, y: Value, groups: int, strides: Sequence[int]) -> Value:
    batch, rows, columns, channels = y.shape
    (sy, sx), outputs = strides, channels // math.prod(strides)
    phases = b.reshape(y, (batch, rows, columns, groups, sy, sx, outputs // groups))
    return b.reshape(b.transpose(phases, (0, 1, 4, 2, 5, 3, 6)), (batch, rows * sy, columns * sx, outputs))


@for_ops(*_OPS)
def as_convolution(b: Rewriter, node: Node) -> Value | None:
    param, (x, *weights), epilogue = layer_of(node)
    is_present = _phase_weights(np.ones(list(map(static, weights[0].shape)), bool), param)
    weights, dilations = _phase_inputs(b, param, weights), _phase_dilations(param)
    extents = [(taps - 1) * dilation + 1 for taps, dilation in zip(is_present.shape[2:], dilations)]
    before: list[Dim] = []
    after: list[Dim] = []
    starts: list[Dim] = []
    axes = zip(x.shape[1:], node.output.shape[1:], extents, param.strides, param.pads_before)
    for size, out_size, extent, stride, cut in axes:
        before.append(maximum(0, extent - 1 - cut // stride))
        after.append(maximum(0, ceil_div(cut + out_size, stride) - size))
        starts.append(cut - (extent - 1 - before[-1]) * stride)
    geometry = {"dilations": dilations, "pads_before": before, "pads_after": after}
    y = _convolve(b, epilogue, x, weights, is_present, groups=param.groups, **geometry)
    y = _interleave_phases(b, y, param.groups, param.strides)
    if all(map(same, y.shape, node.output.shape)):
        return y
    return b.apply(ops.SliceParam((0, *starts, 0), (1, 1, 1, 1), node.output.shape), y)


def _has_disjoint_windows(node: Node) -> bool:
    """Whether the window equals the stride, so that each input pixel makes its own block of the output."""
    param, (_, *weights), _ = layer_of(node)
    geometry = (param.groups, *param.dilations, *param.pads_before, *param.pads_after)
    is_plain = geometry == (1, 1, 1, 0, 0, 0, 0) and weights[0].shape[2:] == param.strides
    return is_plain and all(weight.is_constant for weight in weights)


@for_ops(*_OPS)
def merge_pair(b: Rewriter, node: Node) -> Value | None:
    """Let the second of two such layers read the first one's phases, so that only its narrow result is interleaved."""
    inner = b.producer(node.inputs[0], *_OPS) if _has_disjoint_windows(node) else None
    if inner is None or not _has_disjoint_windows(inner):
        return None
    (first, (x, *first_weights), first_epilogue), (second, (_, *weights), epilogue) = map(layer_of, (inner, node))
    weight, *bias = (value.constant for value in _phase_inputs(b, second, weights))
    if len(weight) > _NARROW:
        return None
    (rows, columns), (sy, sx) = first.strides, second.strides

    def as_blocks(phases: np.ndarray) -> np.ndarray:
        """One group for each row of the first layer's block, whose pixels lie side by side in the result's rows."""
        blocks = np.zeros((rows, sy, columns, len(phases) // sy, columns, phases.shape[1]), phases.dtype)
        for column in range(columns):
            blocks[:, :, column, :, column] = phases.reshape(sy, -1, phases.shape[1])
        return blocks.reshape(-1, columns * phases.shape[1], 1, 1)

    merged = [as_blocks(weight), *(np.tile(vector.reshape(sy, 1, -1), (rows, columns, 1)).ravel() for vector in bias)]
    first_weights = _phase_inputs(b, first, first_weights)
    y = _convolve(b, first_epilogue, x, first_weights, np.array(True))
    y = _convolve(b, epilogue, y, list(map(b.constant, merged)), as_blocks(np.ones(weight.shape, bool)), groups=rows)
    return _interleave_phases(b, y, 1, (rows * sy, columns * sx))
