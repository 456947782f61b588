"""Lowerings that every reader needs: layers in any number of spatial axes, and the norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lite_core import ops
from lite_core.errors import ShapeError, UnsupportedError
from lite_core.graph import numerics
from lite_core.graph.builder import GraphBuilder
from lite_core.graph.ir import Value
from lite_core.graph.nodes import shared_param
from lite_core.graph.quantised import QuantisedArray, QuantisedConstant
from lite_core.ops import resolve_axis
from lite_core.sizes import Dim, broadcast_shapes, ceil_div, equal, less, maximum, same, select

__all__ = [
    "adaptive_pool",
    "batch_norm",
    "conv",
    "dequantise",
    "group_norm",
    "layer_norm",
    "per_channel",
    "pool",
    "resize",
    "same_padding",
    "truncating_overhang",
]


def _spatial(
    b: GraphBuilder, make: type[ops.SpatialParam], op: str, x: Value, weights: Sequence[Value], **fields: Any
) -> Value:
    """Apply an op on [batch, channels, *space]. One spatial axis becomes an image of height one."""
    axes, neutral = x.rank - 2, ops.SpatialParam.NEUTRAL
    if not 1 <= axes <= 3:
        raise UnsupportedError(f"it takes one to three spatial axes, and {list(x.shape)} has {axes}")
    per_axis = {name: tuple(fields.pop(name) or [neutral[name]] * axes) for name in neutral if name in fields}
    if axes > 1:
        return b.apply(shared_param(make, op=op.format(axes), **fields, **per_axis), x, *weights)
    per_axis = {name: (neutral[name], *values) for name, values in per_axis.items()}
    weights = [b.unsqueeze(weight, [2]) for weight in weights[:1]] + list(weights[1:])
    param = shared_param(make, op=op.format(2), **fields, **per_axis)
    return b.squeeze(b.apply(param, b.unsqueeze(x, [2]), *weights), [2])


def conv(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads_before: Sequence[Dim] = (),
    pads_after: Sequence[Dim] = (),
    groups: int = 1,
    transposed: bool = False,
) -> Value:
    """See `ConvParam` and `ConvTransposeParam`."""
    kind, op = (ops.ConvTransposeParam, "conv{}d_transpose") if transposed else (ops.ConvParam, "conv{}d")
    weights = [weight] if bias is None else [weight, bias]
    geometry = {"strides": strides, "dilations": dilations, "pads_before": pads_before, "pads_after": pads_after}
    return _spatial(b, kind, op, x, weights, groups=groups, **geometry)


def pool(
    b: GraphBuilder,
    x: Value,
    kind: str,
    window: Sequence[int],
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads_before: Sequence[Dim] = (),
    pads_after: Sequence[Dim] = (),
    overhang: Sequence[Dim] = (),
    exclusive: bool = True,
) -> Value:
    """See `PoolParam`. An overhang of `stride - 1` rounds a size up."""
    geometry = {"strides": strides, "dilations": dilations, "pads_before": pads_before, "pads_after": pads_after}
    return _spatial(
        b, ops.PoolParam, "pool{}d", x, (), kind=kind, window=window, overhang=overhang, exclusive=exclusive, **geometry
    )


def truncating_overhang(size: Dim, spare: Dim, stride: int) -> Dim:
    """The overhang that gives (size + spare) / stride + 1 windows, with the quotient rounded towards zero.

    `spare` is the padding minus the window's extent. Paddle and ONNX Runtime both round so, which fits one window
    into an image that is a little too small for it.
    """
    always_fits = same(less(spare, -1), 0)  # as no image is empty
    if always_fits or same((size + spare) % stride, 0):
        return 0
    return select(less(size + spare, 0), stride - 1, 0)


def adaptive_pool(b: GraphBuilder, x: Value, kind: str, sizes: Sequence[Dim]) -> Value:
    """See `AdaptivePoolParam`. Sizes of one are global pooling."""
    if x.rank != len(sizes) + 2:
        raise ShapeError(f"cannot pool {list(x.shape)} to {list(sizes)}")
    if all(size == 1 for size in sizes):
        return b.reduce("mean" if kind == "avg" else kind, x, range(2, x.rank), keep_dims=True)
    if x.rank == 3:
        return b.squeeze(adaptive_pool(b, b.unsqueeze(x, [2]), kind, (1, *sizes)), [2])
    return b.apply(ops.AdaptivePoolParam(kind, sizes, op=f"adaptive_pool{len(sizes)}d"), x)


def same_padding(size: Dim, window: Dim, stride: int, dilation: int = 1) -> Dim:
    """The padding, both sides together, after which ceil(size / stride) windows fit."""
    return maximum((ceil_div(size, stride) - 1) * stride + dilation * (window - 1) + 1 - size, 0)


def resize(b: GraphBuilder, x: Value, mode: str, axes: dict[int, ops.ResizeAxis], **fields: Any) -> Value:
    """Resample any axes of a tensor of any rank. `fields` are those of `ResizeParam`."""
    if x.rank == 4 and set(axes) <= {2, 3}:
        pair = [axes.get(axis, ops.ResizeAxis(x.shape[axis], 1, 0, 1)) for axis in (2, 3)]
        return b.apply(ops.ResizeParam(mode, pair, **fields), x)
    if x.rank == 4 and set(axes) <= {1, 2}:
        planes = resize(b, b.transpose(x, (0, 3, 1, 2)), mode, {i + 1: axis for i, axis in axes.items()}, **fields)
        return b.transpose(planes, (0, 2, 3, 1))
    if x.rank == 5 and min(axes, default=0) >= 2:
        return _resize_volume(b, x, mode, axes, **fields)
    for position, axis in axes.items():
        outer, inner = x.shape[:position], x.shape[position + 1 :]
        image = b.reshape(x, (math.prod(outer), 1, x.shape[position], math.prod(inner)))
        x = b.reshape(resize(b, image, mode, {2: axis}, **fields), (*outer, axis.size, *inner))
    return x


def _resize_volume(b: GraphBuilder, x: Value, mode: str, axes: dict[int, ops.ResizeAxis], **fields: Any) -> Value:
    """Through images whose channels are the volume's. Between channels-last layers, all the transposes cancel."""
    batch, channels, depth, *plane = x.shape
    y = b.transpose(x, (0, 2, 3, 4, 1))
    if 2 in axes:
        y = resize(b, b.reshape(y, (batch, depth, math.prod(plane), channels)), mode, {1: axes[2]}, **fields)
        depth = axes[2].size
    y = b.reshape(y, (batch * depth, *plane, channels))
    if in_plane := {position - 2: axis for position, axis in axes.items() if position > 2}:
        y = resize(b, y, mode, in_plane, **fields)
    return b.transpose(b.reshape(y, (batch, depth, *y.shape[1:])), (0, 4, 1, 2, 3))


def per_channel(b: GraphBuilder, weights: Value, like: Value, axis: int = 1) -> Value:
    """A vector shaped to broadcast along `axis` of `like`."""
    return b.reshape(weights, (-1, *[1] * (like.rank - 1 - resolve_axis(axis, like.rank))))


def dequantise(
    b: GraphBuilder,
    q: Value,
    scale: Value,
    zero_point: Value,
    dtype: DTypeLike = np.float32,
    *,
    block_size: int = 0,
    bits: int = 8,
) -> Value:
    """(q - zero_point) * scale. Constant weights give a constant, whose integers the layers that read it will keep.

    The scale and zero point broadcast against q, or have one element for each `block_size` along an axis.
    `bits` is how many of each integer's bits are in use.
    """
    if max(scale.rank, zero_point.rank) > q.rank:
        raise ShapeError(f"scales {list(scale.shape)} and zero points {list(zero_point.shape)} do not fit {q}")
    parameters = [b.unsqueeze(x, range(q.rank - x.rank)) for x in (b.cast(scale, np.float32), zero_point)]
    counts = broadcast_shapes(*(x.shape for x in parameters))
    blocked = [axis for axis, count in enumerate(counts) if block_size and count not in (1, q.shape[axis])]
    for axis in blocked:
        is_whole = equal(counts[axis], ceil_div(q.shape[axis], block_size))
        b.require(is_whole, "scales {} do not fit {} in blocks of {}", counts, q.shape, block_size)
    fits = all(count in (1, q.shape[axis]) or axis in blocked for axis, count in enumerate(counts))
    is_weight = q.rank > 1 and q.dtype == zero_point.dtype and q.dtype in (np.int8, np.uint8) and q.type.size != 0
    if fits and is_weight and all(x.is_constant for x in (q, *parameters)):
        scales, zero_points = np.broadcast_arrays(*(x.constant for x in parameters))
        return QuantisedConstant(QuantisedArray(q.constant, scales, zero_points, block_size, bits), np.dtype(dtype))
    for axis in blocked:
        block = b.div(b.arange(q.shape[axis]), block_size)
        parameters = [x if x.shape[axis] == 1 else b.gather(x, block, axis) for x in parameters]
    if not blocked:
        parameters = [b.cast(scale, np.float32), zero_point]
    return b.cast(b.apply(shared_param(ops.DequantiseParam), q, *parameters), dtype)


def batch_norm(
    b: GraphBuilder, x: Value, mean: Value, variance: Value, scale: Value, bias: Value, epsilon: float, axis: int = 1
) -> Value:
    """One multiplication and one addition, which passes fold into a neighbour's weights.

    A mean that is large beside the deviation is subtracted first, since otherwise the addition would cancel digits.
    """
    statistics = (mean, variance, scale, bias)
    if np.float16 not in (x.dtype, mean.dtype) and all(v.is_constant and v.type == mean.type for v in statistics):
        # Nearly every batch norm comes this way, and a dozen ops would take far longer to fold than NumPy takes.
        with np.errstate(all="ignore"):
            means, variances, scales, biases = np.array([value.constant for value in statistics], np.float64)
            factors = scales / np.sqrt(variances + epsilon)
            offsets = means * factors
        if numerics.is_small_shift(offsets):
            y = b.mul(x, per_channel(b, b.constant(factors, x.dtype), x, axis))
            return b.add(y, per_channel(b, b.constant(biases - offsets, x.dtype), x, axis))
    precise = "float64" if all(value.is_constant for value in statistics) else x.dtype
    mean, variance, scale, bias = (b.cast(value, precise) for value in statistics)
    factor = b.div(scale, b.unary("sqrt", b.add(variance, epsilon)))
    offset = b.mul(mean, factor)
    if x.dtype == np.float16 and not (factor.is_constant and np.abs(factor.constant).max() <= np.finfo(x.dtype).max):
        return b.cast(batch_norm(b, b.cast(x, np.float32), *statistics, epsilon, axis), x.dtype)

    def spread(vector: Value) -> Value:
        return per_channel(b, b.cast(vector, x.dtype), x, axis)

    if offset.is_constant and numerics.is_small_shift(offset.constant):
        return b.add(b.mul(x, spread(factor)), spread(b.sub(bias, offset)))
    return b.add(b.mul(b.sub(x, spread(mean)), spread(factor)), spread(bias))


def layer_norm(
    b: GraphBuilder, x: Value, axis: int, scale: Value | None, bias: Value | None, epsilon: float, *, rms: bool = False
) -> Value:
    """Normalise over all axes from `axis` on. The scale and bias hold one value for each position in them."""
    axis = resolve_axis(axis, x.rank)
    rows = b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    if scale is None and bias is not None:
        scale = b.full(bias.shape, 1, bias.dtype)
    weights = [b.reshape(weight, [-1]) for weight in (scale, bias) if weight is not None]
    return b.reshape(
        b.apply(ops.LayerNormParam(epsilon, op="rms_norm" if rms else "layer_norm"), rows, *weights), x.shape
    )


def group_norm(
    b: GraphBuilder, x: Value, groups: Dim, scale: Value | None, bias: Value | None, epsilon: float
) -> Value:
    """Normalise groups of channels on axis 1. With a group per channel this is instance norm."""
    if x.rank < 2 or groups == 0:
        raise ShapeError(f"{list(x.shape)} has no {groups} groups of channels")
    b.require(equal(x.shape[1] % groups, 0), "{} channels do not divide into {} groups", x.shape[1], groups)
    rows = b.reshape(x, (x.shape[0], groups, x.shape[1] // groups * math.prod(x.shape[2:])))
    y = b.reshape(b.apply(ops.LayerNormParam(epsilon), rows), x.shape)
    y = y if scale is None else b.mul(y, per_channel(b, scale, x))
    return y if bias is None else b.add(y, per_channel(b, bias, x))
