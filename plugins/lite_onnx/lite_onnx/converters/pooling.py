"""Pooling, and the inverse of max pooling."""

import math
from typing import Literal

import numpy as np

from lite_core import UnsupportedError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import Dim, ceil_div, maximum, minimum
from lite_core.toolkit import formulas, patches
from lite_core.toolkit.formulas import flat
from lite_onnx.arguments import Ints
from lite_onnx.converters.common import upcast
from lite_onnx.converters.quantised import minus_zero_point, round_and_saturate
from lite_onnx.converters.registry import converts
from lite_onnx.converters.windows import AutoPad, Geometry, window_geometry
from lite_onnx.operation import Operation


class _PoolGeometry(Geometry):
    overhang: list[Dim]
    """How far the last window may reach beyond the padding."""


def _pool_geometry(
    x: Value, window: Ints, ceil_mode: bool, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> _PoolGeometry:
    geometry = window_geometry(x.shape[2:], window, strides, dilations, pads, auto_pad)
    overhang: list[Dim] = [0] * len(window)
    for axis, size in enumerate(x.shape[2:]):
        stride, before, after = geometry["strides"][axis], geometry["pads_before"][axis], geometry["pads_after"][axis]
        extent = (window[axis] - 1) * geometry["dilations"][axis] + 1
        if not ceil_mode:
            overhang[axis] = lowering.truncating_overhang(size, before + after - extent, stride)
            continue
        # A window may not start in the padding that follows the image.
        last = minimum(ceil_div(size + before + after - extent, stride), (size + before - 1) // stride)
        needed = last * stride + extent - size - before
        overhang[axis] = maximum(needed - after, 0)
        if isinstance(after, int) and after >= extent:
            geometry["pads_after"][axis] = minimum(after, maximum(needed, 0))
    return {**geometry, "overhang": overhang}


@converts("MaxPool")
def max_pool(
    b: GraphBuilder,
    x: Value,
    *,
    op: Operation,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: Literal[0, 1] = 0,
    strides: Ints = (),
) -> tuple[Value, ...]:
    geometry = _pool_geometry(x, kernel_shape, ceil_mode, strides, dilations, pads, auto_pad)
    is_quantised = x.dtype in (np.int8, np.uint8)
    floats = x if x.dtype.kind == "f" else minus_zero_point(b, x, None)
    y = lowering.pool(b, floats, "max", kernel_shape, **geometry)
    y = round_and_saturate(b, y, b.constant(0, x.dtype)) if is_quantised else b.cast(y, x.dtype)
    if not op.wants(1):
        return (y,)
    space = x.shape[2:]
    index = patches.max_pool_indices(b, floats, kernel_shape, **geometry)
    if storage_order:
        by_columns = b.transpose(b.reshape(b.arange(math.prod(space)), space[::-1]), reversed(range(len(space))))
        index = b.gather(b.reshape(by_columns, [math.prod(space)]), index)
    planes = b.reshape(b.arange(x.shape[0] * x.shape[1]), (*x.shape[:2], *[1] * len(space)))
    return y, b.add(index, b.mul(planes, math.prod(space)))


@converts("AveragePool")
def average_pool(
    b: GraphBuilder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    geometry = _pool_geometry(x, kernel_shape, ceil_mode, strides, dilations, pads, auto_pad)
    is_dilated = max(geometry["dilations"]) > 1
    if ceil_mode and count_include_pad and is_dilated and any(extra != 0 for extra in geometry["overhang"]):
        raise UnsupportedError(
            "dilations with ceil_mode and count_include_pad are not supported: "
            "ONNX's own tests and ONNX Runtime disagree on the divisor"
        )
    return lowering.pool(b, x, "avg", kernel_shape, exclusive=not count_include_pad, **geometry)


def whole_window_average(
    b: GraphBuilder, x: Value, window: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> Value:
    """An average that counts every tap, even of a window that is larger than the padded image."""
    geometry = _pool_geometry(x, window, False, strides, dilations, pads, auto_pad)
    geometry["pads_after"] = [pad + more for pad, more in zip(geometry["pads_after"], geometry["overhang"])]
    geometry["overhang"] = []
    return lowering.pool(b, x, "avg", window, exclusive=False, **geometry)


@converts("LpPool")
def lp_pool(
    b: GraphBuilder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    geometry = _pool_geometry(x, kernel_shape, ceil_mode, strides, dilations, pads, auto_pad)
    return formulas.power_pool(b, b.unary("abs", x), p, kernel_shape, **geometry)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: GraphBuilder, x: Value, *, op: Operation) -> Value:
    return lowering.adaptive_pool(b, x, "max" if op.type == "GlobalMaxPool" else "avg", [1] * (x.rank - 2))


@converts("GlobalLpPool")
def global_lp_pool(b: GraphBuilder, x: Value, *, p: int = 2) -> Value:
    return b.cast(formulas.vector_norm(b, upcast(b, x), p, range(2, x.rank)), x.dtype)


@converts("MaxUnpool")
def max_unpool(
    b: GraphBuilder,
    x: Value,
    index: Value,
    shape: Value | None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    geometry = window_geometry(x.shape[2:], kernel_shape, strides, (), pads)
    axes = zip(x.shape[2:], kernel_shape, geometry["strides"], geometry["pads_before"], geometry["pads_after"])
    sizes = b.dims(shape) if shape else (*x.shape[:2], *((n - 1) * s + k - a - z for n, k, s, a, z in axes))
    return b.reshape(
        b.apply(ops.PutAlongAxisParam(), b.full([math.prod(sizes)], 0, x.dtype), flat(b, index), flat(b, x)), sizes
    )
