"""Convolution and pooling."""

import math
from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np

from lite_core import ModelError
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import Dim, maximum, minimum
from lite_core.toolkit import formulas
from lite_paddle.converters.common import channels_first, in_layout
from lite_paddle.converters.quantisation import layer_weight, stored_weight
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


class _Geometry(TypedDict):
    """Keyword arguments for the core's lowerings."""

    strides: list[int]
    dilations: list[int]
    pads_before: list[Dim]
    pads_after: list[Dim]


class PoolGeometry(_Geometry):
    window: list[int]
    overhang: list[Dim]


def _per_axis(geometry: _Geometry) -> Iterator[tuple[int, int, Dim, Dim]]:
    return zip(geometry["strides"], geometry["dilations"], geometry["pads_before"], geometry["pads_after"], strict=True)


def _geometry(op: Operation, space: Sequence[Dim], window: Sequence[Dim]) -> _Geometry:
    axes = len(space)
    strides, dilations = op.integers("strides", [1] * axes), op.integers("dilations", [1] * axes)
    algorithm = op.choice("padding_algorithm", ("EXPLICIT", "SAME", "VALID"), "EXPLICIT")
    pads: list[Dim] = [0] * axes if algorithm == "VALID" else op.sizes("paddings", [0] * axes)
    if algorithm == "SAME":
        totals = [lowering.same_padding(*sizes) for sizes in zip(space, window, strides, strict=True)]
        pads, dilations = [side for total in totals for side in (total // 2, total - total // 2)], [1] * axes
    if len(pads) not in (axes, 2 * axes):
        raise ModelError(f"paddings {pads} do not fit {axes} spatial axes")
    before, after = (pads, pads) if len(pads) == axes else (pads[::2], pads[1::2])
    return {"strides": strides, "dilations": dilations, "pads_before": before, "pads_after": after}


def _groups(op: Operation) -> int:
    return op.integer("groups", 1) or 1


@converts("conv2d depthwise_conv2d conv3d", pir="conv2d depthwise_conv2d conv3d(Input Filter)")
@converts(pir="depthwise_conv2d_bias depthwise_conv3d_bias(Input Filter Bias)")
def conv(b: GraphBuilder, op: Operation) -> Value:
    x = channels_first(b, op, op.input("Input"))
    weight = layer_weight(b, op.input("Input"), stored_weight(b, op, "Filter", 0))
    geometry = _geometry(op, x.shape[2:], weight.shape[2:])
    return in_layout(b, op, lowering.conv(b, x, weight, op.optional("Bias"), groups=_groups(op), **geometry))


@converts(
    "conv2d_transpose depthwise_conv2d_transpose conv3d_transpose",
    pir="conv2d_transpose depthwise_conv2d_transpose conv3d_transpose(Input Filter output_size)",
)
def conv_transpose(b: GraphBuilder, op: Operation) -> Value:
    x, weight = channels_first(b, op, op.input("Input")), op.input("Filter")
    space, window = x.shape[2:], weight.shape[2:]
    geometry = _geometry(op, space, window)
    extra = op.sizes("output_padding", []) or [0] * len(space)
    if wanted := op.sizes("output_size", []):
        axes = zip(wanted, space, window, _per_axis(geometry), strict=True)
        extra = [size - ((n - 1) * s + d * (k - 1) + 1 - front - back) for size, n, k, (s, d, front, back) in axes]
    geometry["pads_after"] = [pad - more for pad, more in zip(geometry["pads_after"], extra, strict=True)]
    y = lowering.conv(b, x, weight, op.optional("Bias"), groups=_groups(op), transposed=True, **geometry)
    return in_layout(b, op, y)


def _overhang(op: Operation, size: Dim, spare: Dim, stride: int) -> Dim:
    rounding = stride - 1 if op.flag("ceil_mode") else 0
    return rounding + lowering.truncating_overhang(size, spare + rounding, stride)


def window_geometry(op: Operation, x: Value) -> PoolGeometry:
    """The arguments of `lowering.pool` for an operator that is neither global nor adaptive."""
    space, window = x.shape[2:], op.integers("ksize kernel_size")
    geometry = _geometry(op, space, window)
    axes = zip(space, window, _per_axis(geometry), strict=True)
    overhang = [_overhang(op, n, front + back - d * (k - 1) - 1, s) for n, k, (s, d, front, back) in axes]
    return {"window": window, "overhang": overhang, **geometry}


def has_empty_windows(op: Operation, geometry: PoolGeometry) -> bool:
    """Whether a window can lie wholly in the padding, or beyond it."""
    axes = zip(geometry["window"], _per_axis(geometry))
    rounds_up = op.flag("ceil_mode")
    widest = [(maximum(before, after + (stride - 1) * rounds_up), k) for k, (stride, _, before, after) in axes]
    return any(isinstance(padding, int) and padding >= window for padding, window in widest)


def pooled(b: GraphBuilder, op: Operation, x: Value, kind: str, exclusive: bool = True) -> Value:
    if op.flag("global_pooling"):
        return lowering.adaptive_pool(b, x, kind, [1] * (x.rank - 2))
    if not op.flag("adaptive"):
        geometry = window_geometry(op, x)
        if not exclusive and geometry["pads_before"] != geometry["pads_after"]:
            # Paddle's divisor counts as much padding behind the image as there is in front of it.
            room = [pad + more for pad, more in zip(geometry["pads_after"], geometry["overhang"])]
            geometry["pads_after"] = list(map(minimum, geometry["pads_before"], room))
            geometry["overhang"] = [whole - pad for whole, pad in zip(room, geometry["pads_after"])]
        y = lowering.pool(b, x, kind, exclusive=exclusive, **geometry)
        # Paddle's maximum starts from the lowest float.
        return b.clip(y, float(np.finfo(y.dtype).min), None) if kind == "max" and has_empty_windows(op, geometry) else y
    space, cells = x.shape[2:], op.sizes("ksize kernel_size")
    if tuple(cells) == space:
        return x
    return lowering.adaptive_pool(b, x, kind, cells)


@converts("pool2d pool3d", pir="pool2d pool3d(X ksize)")
def pool(b: GraphBuilder, op: Operation) -> Value:
    x, kind = channels_first(b, op, op.input()), op.choice("pooling_type", ("max", "avg"))
    return in_layout(b, op, pooled(b, op, x, kind, op.flag("exclusive", True)))


@converts(pir="lp_pool2d(X)")
def norm_pool(b: GraphBuilder, op: Operation) -> Value:
    x, order = channels_first(b, op, op.input()), op.number("norm_type")
    if math.isinf(order):
        return in_layout(b, op, pooled(b, op, x, "max"))
    return in_layout(b, op, formulas.power_pool(b, x, order, **window_geometry(op, x)))
