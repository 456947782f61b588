"""Normalisation layers."""

from typing import Literal

import numpy as np

from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.ops import resolve_axis
from lite_core.toolkit import formulas, patches
from lite_onnx.arguments import Ints
from lite_onnx.converters.common import FLOAT32, upcast
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation


@converts("BatchNormalization")
def batch_norm(
    b: GraphBuilder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> tuple[Value, ...]:
    axis = min(1, x.rank - 1)
    if not training_mode:
        return (lowering.batch_norm(b, x, mean, variance, scale, bias, epsilon, axis),)
    seen = [b.reshape(moment, [-1]) for moment in formulas.moments(b, upcast(b, x), set(range(x.rank)) - {axis})]
    running = [
        b.add(b.mul(old, momentum), b.mul(b.cast(new, old.dtype), 1 - momentum))
        for old, new in zip((mean, variance), seen)
    ]
    return lowering.batch_norm(b, x, seen[0], seen[1], scale, bias, epsilon, axis), *running


def _norm(b: GraphBuilder, x: Value, axis: int, scale: Value, bias: Value | None, epsilon: float, rms: bool) -> Value:
    normalised = x.shape[axis:]

    def fits(weight: Value | None) -> bool:
        return weight is None or (weight.dtype == x.dtype and weight.shape == normalised)

    if fits(scale) and fits(bias):
        return lowering.layer_norm(b, x, axis, scale, bias, epsilon, rms=rms)
    y = b.mul(b.cast(lowering.layer_norm(b, x, axis, None, None, epsilon, rms=rms), scale.dtype), scale)
    return y if bias is None else b.add(y, bias)


@converts("LayerNormalization")
def layer_norm(
    b: GraphBuilder,
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    op: Operation,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: np.dtype = FLOAT32,
) -> tuple[Value, ...]:
    axis = resolve_axis(axis, x.rank)
    y = _norm(b, x, axis, scale, bias, epsilon, rms=False)
    if not (op.wants(1) or op.wants(2)):
        return (y,)
    mean, variance = formulas.moments(b, b.cast(x, stash_type), range(axis, x.rank))
    return y, mean, b.unary("rsqrt", b.add(variance, epsilon))


# ONNX Runtime's optimiser writes the second name, in the default domain.
@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    b: GraphBuilder,
    x: Value,
    scale: Value,
    *,
    op: Operation,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value | tuple[Value, Value]:
    axis = resolve_axis(axis, x.rank)
    y = _norm(b, x, axis, scale, None, epsilon, rms=True)
    if op.type == "RMSNormalization" or not op.wants(1):
        return y
    squares = b.reduce("mean", formulas.square(b, upcast(b, x)), range(axis, x.rank), keep_dims=True)
    return y, b.cast(b.unary("rsqrt", b.add(squares, epsilon)), np.float32)


@converts("GroupNormalization")
def group_norm(
    b: GraphBuilder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    return lowering.group_norm(b, x, num_groups, scale, bias, epsilon)


@converts("InstanceNormalization")
def instance_norm(b: GraphBuilder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    y = b.mul(lowering.layer_norm(b, x, 2, None, None, epsilon), lowering.per_channel(b, scale, x))
    shifted = b.add(y, lowering.per_channel(b, bias, x))  # which also checks the shape
    # PyTorch writes a group norm as this op with a bias of zeros, whose addition would hide the pattern.
    return y if bias.is_constant and not bias.constant.any() else shifted


@converts("MeanVarianceNormalization")
def mean_variance_norm(b: GraphBuilder, x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    wide = upcast(b, x)
    mean, variance = formulas.moments(b, wide, axes or range(x.rank))
    return b.cast(b.div(b.sub(wide, mean), b.add(b.unary("sqrt", variance), epsilon)), x.dtype)


@converts("LpNormalization")
def lp_norm(b: GraphBuilder, x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    wide = upcast(b, x)
    norm = formulas.vector_norm(b, wide, p, [axis])
    return b.cast(b.where(b.binary("equal", norm, 0), 0, b.div(wide, norm)), x.dtype)


@converts("LRN")
def local_response_norm(
    b: GraphBuilder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    return b.cast(
        patches.local_response_norm(b, upcast(b, x), size, (size - 1) // 2, alpha / size, beta, bias), x.dtype
    )
